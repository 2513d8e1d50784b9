apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
spec:
  nodeLabels:
    generation: "1.10"
  nodeTaints:
  - {key: reserved, value: "true", effect: NoSchedule}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: lab
spec:
  parentName: company
  fairSharing: {weight: "2"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  cohortName: lab
  namespaceSelector:
    matchLabels: {team: vision}
  queueingStrategy: StrictFIFO
  flavorFungibility: {whenCanBorrow: TryNextFlavor}
  fairSharing: {weight: 500m}
  preemption:
    withinClusterQueue: LowerPriority
    reclaimWithinCohort: Any
    borrowWithinCohort: {policy: LowerPriority}
  resourceGroups:
  - coveredResources: [memory, nvidia.com/gpu]
    flavors:
    - name: h100
      resources:
      - {name: memory, nominalQuota: 64Gi}
      - {name: nvidia.com/gpu, nominalQuota: "8", borrowingLimit: 4, lendingLimit: 0}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
  namespace: team-a
spec:
  clusterQueue: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: urgent
value: 900
description: For deadlines
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels: {team: vision}
