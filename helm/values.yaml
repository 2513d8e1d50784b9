# second-scheduler: the chart runs a stock kube-scheduler for the pods that Berth manages.
# single-scheduler: you give the cluster's own scheduler Berth's extender entries.
mode: second-scheduler

# The first configuration: a map, or a file's text (--set-file config=FILE). It is imported only
# while no version exists. From then on, use `berth config apply`.
config: {}

# Build it from the Dockerfile and push it where your cluster can pull it.
image:
  repository: berth
  tag: ""  # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

server:
  replicas: 2
  # How long the others wait for a leader that has gone silent.
  leaseSeconds: 12
  # How long a replica that is stopping goes on answering, while the Service lets go of it.
  drainSeconds: 5
  # The control plane must reach `webhook`, and `http` for the commands. kube-scheduler must reach
  # `extender`. values-aks.yaml, values-eks.yaml and values-gke.yaml suit the usual firewalls.
  ports: {webhook: 9443, extender: 8888, http: 8080}
  # For a control plane that has no route to pods. Each replica then needs a node of its own with
  # those ports free, an upgrade needs one more, and berth-system must allow privileged pods.
  hostNetwork: false
  # No CPU limit: a throttled webhook would slow every pod's creation.
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}

# For second-scheduler mode.
scheduler:
  replicas: 2
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # By default, the cluster's version.
    pullPolicy: IfNotPresent
  # Nothing else wakes a rejected pod whose affinity is to a gang member that is not yet bound. The
  # default of five minutes is longer than the gang waits for it.
  extraArgs: [--pod-max-in-unschedulable-pods-duration=20s]
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}

# For single-scheduler mode.
singleScheduler:
  extenderURL: ""  # As the control plane reaches Berth. By default, the Service's cluster IP.
  tlsDir: /etc/kubernetes/pki/berth  # Where you put the scheduler's certificate.

# The webhook's certificate. With neither of these, Berth makes it.
certificates:
  certManager:
    enabled: false
    issuerRef: {}  # By default, a self-signed Issuer of the chart's.
  existingSecret: ""  # With tls.crt and tls.key for berth.berth-system.svc, and ca.crt.

# Berth creates the scheduler-plugins PodGroup CRD if the cluster has none.
podGroupCRD: true

rbac:
  # Subjects who may see every namespace in Berth's commands, and read the configuration.
  viewers: []
  # Subjects who may also apply a configuration.
  editors: []
  # Subjects whom the admission policies do not bind, besides cluster administrators.
  trusted: []
  # More kinds that own pods, so that Berth can read their labels. For example:
  # [{apiGroups: [example.com], resources: [trainings]}]
  extraOwners: []
  # The kinds under workload_kinds in the configuration, so that Berth can watch and suspend them.
  # They are written as extraOwners are.
  workloadKinds: []

http:
  # What the HTTP port shows to any pod: health, metrics (and health) or all. The rest needs
  # `kubectl port-forward` or one of Berth's commands.
  expose: health

serviceMonitor:
  enabled: false  # Opens /metrics, as http.expose=metrics does.
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}

grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that the API server's calls come from. By default, anywhere.
  controlPlane: []
  # Peers that may reach the HTTP port besides, such as Prometheus.
  httpClients: []
