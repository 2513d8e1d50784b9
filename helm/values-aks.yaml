# AKS. Its control plane reaches every port of a pod through a tunnel, so the ports can stay.
# Berth runs on the system node pool, which is never scaled to zero.
server: &placement
  nodeSelector: {kubernetes.azure.com/mode: system}
  tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
scheduler: *placement
