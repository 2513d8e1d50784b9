# Two pods that were written for Kueue. Berth reads their group and its topology.
apiVersion: v1
kind: Pod
metadata:
  name: pair-0
  labels: {team: research, kueue.x-k8s.io/pod-group-name: pair}
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    kueue.x-k8s.io/podset-required-topology: example.com/rack
spec:
  containers:
  - {name: trainer, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-1
  labels: {team: research, kueue.x-k8s.io/pod-group-name: pair}
  annotations:
    kueue.x-k8s.io/pod-group-total-count: "2"
    kueue.x-k8s.io/podset-required-topology: example.com/rack
spec:
  containers:
  - {name: trainer, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}
