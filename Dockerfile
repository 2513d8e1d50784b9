FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
# The last two packages are only for `berth sandbox` and `berth demo`.
RUN python -m venv /opt/berth \
    && /opt/berth/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && /opt/berth/bin/pip uninstall --yes pip setuptools py-rattler platformdirs

FROM python:3.11-slim
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:$PATH
# The base image's standard library has no bytecode, and a pod cannot write any. This compiles the
# modules that Berth uses, and fails the build if one of its libraries does not load.
RUN python -c "import berth.cli, berth.server.server"
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
EXPOSE 9443 8888 8080
ENTRYPOINT ["berth"]
CMD ["--help"]
