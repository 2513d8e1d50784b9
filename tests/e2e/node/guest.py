"""The node: a QEMU guest that runs the kubelet, kube-proxy and containerd."""

import json
import shutil
from pathlib import Path

from tests.e2e.node import host, images, network

NAME = "real"
_FOR_EMULATION = "norandmaps mitigations=off init_on_alloc=0 tsc=reliable"
"""QEMU reuses its translation of a program only at the same address, and other clocks are slow."""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "clusterDNS": [network.HOST],
    "clusterDomain": "cluster.local",
    # Only the control plane can reach its port.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "volumeStatsAggPeriod": "1h",
}
_KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "clientConnection": {"kubeconfig": "/mnt/kube-proxy.kubeconfig"},
    "hostnameOverride": NAME,
    "clusterCIDR": network.PODS,
}
_CNI = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": network.PODS},
        }
    ],
}
_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/mnt" }}
"""


def write_settings(folder, control_plane):
    """Returns a disk with the node's programs, settings and credentials."""
    files = folder / "node"
    files.mkdir()
    documents = {
        "kubelet.yaml": _KUBELET,
        "kubelet.kubeconfig": control_plane.add_user(f"system:node:{NAME}", "system:nodes"),
        "kube-proxy.yaml": _KUBE_PROXY,
        "kube-proxy.kubeconfig": control_plane.add_user("system:kube-proxy", "proxies"),
        "cni.conflist": _CNI,
    }
    for name, document in documents.items():
        (files / name).write_text(json.dumps(document))
    (files / "containerd.toml").write_text(_CONTAINERD)
    shutil.copy(Path(__file__).with_name("boot.sh"), files)
    for program in ("kubelet", "kube-proxy"):
        shutil.copy(control_plane.programs / program, files)
    host.make_disk(folder / "settings.disk", files, "512M")
    return folder / "settings.disk"


def start(processes, disks, settings):
    """Boots the guest. Its console is the log `NAME`, and what it writes to a disk is discarded."""
    drives = (disks.system, disks.images, settings)
    boot = (
        "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 "
        f"{_FOR_EMULATION} "
        f"NODE_NAME={NAME} NODE={network.NODE} HOST={network.HOST} "
        'init=/bin/bash -- -c "mount /dev/vdc /mnt && cd /mnt && . ./boot.sh"'
    )
    command = [
        "qemu-system-x86_64",
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "3G"),
        *("-device", "virtio-rng-pci"),
        *("-kernel", disks.kernel, "-initrd", disks.initrd, "-append", boot),
        *(w for d in drives for w in ("-drive", f"file={d},format=raw,if=virtio,snapshot=on")),
        *("-nic", f"tap,ifname={network.TAP},script=no,downscript=no,model=virtio-net-pci"),
    ]
    processes.start(NAME, command, {"TMPDIR": str(processes.folder)})
