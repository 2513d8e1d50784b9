"""The programs that these tests need on the host, and the way to run them."""

import os
import platform
import shutil
import subprocess

import pytest

_PACKAGES = {
    "apt-get": "apt",
    "buildah": "buildah",
    "ip": "iproute2",
    "mke2fs": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "qemu-system-x86_64": "qemu-system-x86",
    "unshare": "util-linux",
}
_PRIVATELY = ("unshare", "--mount", "--pid", "--kill-child", "--mount-proc")
_LONGEST_SECONDS = 1200


def check():
    """Fails the test, and says what to change, unless the host can run a real node."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or os.geteuid() != 0:
        pytest.fail("The real node needs root, on Debian for x86-64.", pytrace=False)
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        command = f"apt-get install --no-install-recommends {' '.join(missing)}"
        pytest.fail(f"The real node needs more Debian packages. Run: {command}", pytrace=False)


def call(*command, stdin=""):
    """Runs a program that must succeed, and returns its output."""
    words = list(map(str, command))
    ran = subprocess.run(
        words, input=stdin, capture_output=True, text=True, timeout=_LONGEST_SECONDS
    )
    assert ran.returncode == 0, f"{' '.join(words)}\n{ran.stdout[-3000:]}\n{ran.stderr[-3000:]}"
    return ran.stdout


def call_privately(*command, stdin="", online=False):
    """As `call`, in namespaces from which no mount or process outlives the program."""
    return call(*_PRIVATELY, *(() if online else ("--net",)), *command, stdin=stdin)


def make_disk(path, folder, size):
    """Writes a sparse ext4 image that has the folder's files."""
    call("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", folder, path, size)
