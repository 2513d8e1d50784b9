# A scheduler-plugins PodGroup, and a Deployment whose four pods join it.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: solvers}
spec: {minMember: 4, scheduleTimeoutSeconds: 30}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: solvers
  labels: {team: research}
spec:
  replicas: 4
  selector:
    matchLabels: {app: solvers}
  template:
    metadata:
      labels: {app: solvers, scheduling.x-k8s.io/pod-group: solvers}
    spec:
      containers:
      - {name: solver, image: solver, resources: {limits: {nvidia.com/gpu: 1}}}
