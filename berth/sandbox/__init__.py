"""A real Kubernetes control plane on loopback, with Berth in it. Only the kubelet is a stand-in."""
