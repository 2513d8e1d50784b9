"""The guest's kernel and its two lasting disks: the system, and containerd's store of images."""

import shutil
from pathlib import Path
from typing import NamedTuple

from tests.e2e.node import cache, debian, host

_PACKAGES = (
    *("linux-image-cloud-amd64", "containerd", "runc", "containernetworking-plugins"),
    *("iptables", "iproute2", "kmod", "mount"),
)
_IMPORT = Path(__file__).with_name("import-images.sh")


class Disks(NamedTuple):
    kernel: Path
    initrd: Path
    system: Path
    images: Path


def build(archives):
    root = debian.root("guest", _PACKAGES)

    def system(folder):
        host.make_disk(folder / "disk", root, "4G")

    def images(folder):
        # An emulated processor would take minutes to unpack them.
        store = folder / "store"
        store.mkdir()
        host.call_privately("sh", _IMPORT, root, store, *archives)
        host.make_disk(folder / "disk", store, "4G")
        shutil.rmtree(store)

    [kernel], [initrd] = root.glob("boot/vmlinuz-*"), root.glob("boot/initrd.img-*")
    return Disks(
        kernel,
        initrd,
        cache.built("system-disk", [str(root)], system) / "disk",
        cache.built("images-disk", [str(root), _IMPORT, *map(str, archives)], images) / "disk",
    )
