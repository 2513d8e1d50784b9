# Fills a store with images, by the guest's own containerd with its Kubernetes side switched off.
# Arguments: the guest's root, the store, and the archives. It needs namespaces of its own.
set -eu
root=$1 store=$2
shift 2

mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/run"
mount -t tmpfs tmpfs "$root/opt"
mount -t tmpfs tmpfs "$root/var/lib"
mount --mkdir --bind "$store" "$root/var/lib/containerd"
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' > "$root/run/import.toml"

chroot "$root" containerd --config /run/import.toml --log-level error &
until [ -S "$root/run/containerd/containerd.sock" ]; do kill -0 $!; sleep 0.1; done
for archive; do
    chroot "$root" ctr --namespace k8s.io images import - < "$archive"
done
kill $!
wait
