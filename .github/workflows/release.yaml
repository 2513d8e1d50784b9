# Publishes the wheel, the image and the chart for a tag such as v1.2.3.
# The repository's variable REGISTRY names where the image and the chart go, as HOST/PATH, and the
# secrets REGISTRY_USER and REGISTRY_TOKEN sign in to it. PyPI must trust this workflow.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
    - uses: actions/checkout@v4
    - name: The tag, the package and the chart have one version
      run: |
        version="${GITHUB_REF_NAME#v}"
        grep --line-regexp --fixed-strings "version = \"$version\"" pyproject.toml
        grep --line-regexp --fixed-strings "version: $version" helm/Chart.yaml
        grep --line-regexp --fixed-strings "appVersion: $version" helm/Chart.yaml
    - run: sudo .ci/run

  image:
    needs: test
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v4
    - uses: docker/setup-qemu-action@v3
    - uses: docker/setup-buildx-action@v3
    - uses: azure/setup-helm@v4
    - name: Sign in
      env:
        NAME: ${{ secrets.REGISTRY_USER }}
        TOKEN: ${{ secrets.REGISTRY_TOKEN }}
      run: |
        docker login "${REGISTRY%%/*}" --username "$NAME" --password-stdin <<< "$TOKEN"
        helm registry login "${REGISTRY%%/*}" --username "$NAME" --password-stdin <<< "$TOKEN"
    - name: The image, for amd64 and arm64
      run: >-
        docker buildx build --platform linux/amd64,linux/arm64
        --tag "$REGISTRY/berth:${GITHUB_REF_NAME#v}" --push .
    - name: The chart, with that image as its default
      run: |
        sed --in-place "s|^  repository: berth$|  repository: $REGISTRY/berth|" helm/values.yaml
        helm package helm
        helm push "berth-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY/charts"

  # Last, since a version on PyPI can never be replaced.
  wheel:
    needs: image
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      contents: read
      id-token: write
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-python@v5
      with: {python-version: "3.11"}
    - run: python -m pip wheel --no-deps --wheel-dir dist .
    - uses: pypa/gh-action-pypi-publish@release/v1
