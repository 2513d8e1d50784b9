# The guest's first process, in /mnt. It sets the node up and runs its daemons. The guest stops if
# one of them ends. NODE_NAME and the addresses NODE and HOST come from the kernel's command line.
set -eu
export PATH=/usr/sbin:/usr/bin

mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --mkdir /dev/vdb /var/lib/containerd
mount --make-rshared /
modprobe -a overlay br_netfilter nf_conntrack veth virtio_net
echo 1 > /proc/sys/net/ipv4/ip_forward

ip link set lo up
ip link set eth0 up
ip address add "$NODE/24" dev eth0
ip route add default via "$HOST"
echo "nameserver $HOST" > /etc/resolv.conf
echo "127.0.0.1 localhost" > /etc/hosts
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id

# The daemons get as much of the processor as the pods together, and spend less on garbage.
mkdir /sys/fs/cgroup/daemons
echo +cpu > /sys/fs/cgroup/cgroup.subtree_control
echo 40 > /sys/fs/cgroup/daemons/cpu.weight
echo $$ > /sys/fs/cgroup/daemons/cgroup.procs
export GOGC=400

containerd --config containerd.toml --log-level warn &
./kube-proxy --config kube-proxy.yaml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.5; done
./kubelet --config kubelet.yaml --kubeconfig kubelet.kubeconfig --hostname-override "$NODE_NAME" \
    --node-ip "$NODE" --housekeeping-interval 1m &
wait -n
