# EKS. The usual node security group, that of the Terraform module, lets the control plane in on
# 9443 and 8443, and not on 8080.
server:
  ports: {webhook: 9443, http: 8443}
  # Set this where pods' addresses are not the VPC's, as with Calico's or Cilium's overlay.
  hostNetwork: false
