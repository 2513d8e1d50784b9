# GKE. A private cluster's firewall lets the control plane in on 443 and 10250 alone. These are the
# ports of Berth's pods, so they do not clash with the kubelet's. Do not add hostNetwork.
server:
  ports: {webhook: 10250, http: 443}
