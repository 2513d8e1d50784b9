"""Berth's image, built from the Dockerfile, and stand-ins for the images that a registry has."""

import inspect
import json
import shutil
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from functools import partial

import yaml

from tests.e2e.node import cache, debian, host
from tests.support.containers import CHECKOUT
from tests.support.installation import CHART

BERTH, SCHEDULER = "localhost/berth", "localhost/kube-scheduler"
PYTHON, PAUSE = "localhost/python:3.11-slim", "localhost/pause:stand-in"
"""The first is what buildah takes for the Dockerfile's `FROM`, as it has no other."""
_PATH = "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin"


def archives(programs):
    """Returns each image's archive. `programs` is the folder that has kube-scheduler."""
    python = _python()
    return [python, _pause(python), _scheduler(python, programs), _berth(python)]


def _python():
    packages = ("python3", "python3-venv", "ca-certificates", "netbase", "tzdata")
    root = debian.root("python", packages, 'ln -s /usr/bin/python3 "$1/usr/local/bin/python"')

    def build(buildah):
        version = host.call_privately("chroot", root, "/usr/bin/python3", "--version")
        assert version.startswith("Python 3.11."), f"{PYTHON} cannot be made from {version}"
        container = buildah("from", "scratch").strip()
        buildah("add", container, root, "/")
        buildah("config", f"--env={_PATH}", "--env=LANG=C.UTF-8", container)
        # The real image has none either.
        bytecode = "find", "/usr/lib", "-name", "*.pyc", "-delete"
        buildah("run", "--isolation=chroot", container, *bytecode)
        buildah("commit", container, PYTHON)

    return _image("python", PYTHON, [str(root)], build)


def _pause(python):
    def build(buildah):
        container = buildah("from", f"docker-archive:{python}").strip()
        sleep = json.dumps(["sleep", "infinity"])
        buildah("config", f"--entrypoint={sleep}", "--user=65535:65535", container)
        buildah("commit", container, PAUSE)

    return _image("pause", PAUSE, [str(python)], build)


def _scheduler(python, programs):
    program = programs / "kube-scheduler"
    name = f"{SCHEDULER}:{host.call(program, '--version').split()[-1]}"

    def build(buildah):
        # conda-forge's build needs the C library's loader.
        container = buildah("from", f"docker-archive:{python}").strip()
        buildah("copy", container, program, "/usr/local/bin/")
        buildah("commit", container, name)

    return _image("scheduler", name, [str(python), str(program)], build)


def _berth(python):
    """The build has no network. pip finds its packages in a folder that is mounted meanwhile."""
    name = f"{BERTH}:{yaml.safe_load((CHART / 'Chart.yaml').read_text())['appVersion']}"
    wheels = _wheels()

    def build(buildah):
        buildah("tag", buildah("pull", f"docker-archive:{python}").strip(), PYTHON)
        mounts = f"--volume={wheels}:/wheels:ro", f"--volume={wheels}/pip.conf:/etc/pip.conf:ro"
        buildah("build", "--isolation=chroot", "--pull-never", *mounts, f"--tag={name}", CHECKOUT)

    return _image("berth", name, [str(python), str(wheels), *_sources()], build)


def _sources():
    """The name and the content of each file that the build can see."""
    lines = (CHECKOUT / ".dockerignore").read_text().split()
    for top in ("Dockerfile", ".dockerignore", *(n[1:] for n in lines if n.startswith("!"))):
        for path in (CHECKOUT / top, *sorted((CHECKOUT / top).rglob("*"))):
            if path.is_file() and "__pycache__" not in path.parts:
                yield from (str(path.relative_to(CHECKOUT)), path)


def _wheels():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    constraints = CHECKOUT / "constraints.txt"

    def build(folder):
        # The base image has no compiler.
        flags = "--only-binary=:all:", "--python-version=3.11", f"--constraint={constraints}"
        host.call(sys.executable, "-m", "pip", "download", *flags, f"--dest={folder}", *wanted)
        (folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")

    return cache.built("wheels", [wanted, constraints], build)


def _image(title, name, inputs, build):
    def archive(folder):
        with _buildah(folder) as buildah:
            build(buildah)
            target = f"docker-archive:{folder}/image.tar:{name}"
            buildah("push", name, target)

    recipe = inspect.getsource(build)
    return cache.built(f"{title}-image", [name, recipe, *inputs], archive) / "image.tar"


@contextmanager
def _buildah(folder):
    """Yields a function that runs buildah, on a store of its own that is removed afterwards."""
    with tempfile.TemporaryDirectory() as state:
        store = f"--root={folder}/store", f"--runroot={state}", "--storage-driver=overlay"
        yield partial(host.call_privately, "buildah", *store)
    shutil.rmtree(folder / "store")
