"""Debian root file systems, of the host's release and from the host's own apt sources."""

import platform

from tests.e2e.node import cache, host


def root(name, packages, *hooks):
    """Returns a folder with the packages installed. A hook is a shell command, with it as $1."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]

    def build(folder):
        proxies = host.call("apt-config", "dump", "Acquire::http::Proxy", "Acquire::https::Proxy")
        host.call_privately(
            "mmdebstrap",
            "--variant=apt",
            f"--include={','.join(packages)}",
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            *(f"--aptopt={line}" for line in proxies.splitlines()),
            *(f"--customize-hook={hook}" for hook in hooks),
            *(release, folder / "root", "-"),
            stdin=_sources(release),
            online=True,
        )

    return cache.built(name, [release, packages, hooks], build) / "root"


def _sources(release):
    line = "--format=deb $(REPO_URI) $(RELEASE) $(COMPONENT)"
    listed = host.call("apt-get", "indextargets", line, "Origin: Debian", "Identifier: Packages")
    assert release in listed, f"apt knows no source of Debian {release}. Run: apt-get update"
    return "".join(dict.fromkeys(listed.splitlines(keepends=True)))
