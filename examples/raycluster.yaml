# A head and two replicas of two hosts. Each replica is in one rack, and no rack has both.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: serve
  labels: {team: research, ray.io/gang-scheduling-enabled: "true"}
  annotations:
    berth.dev/topology-strategy: '{"ray.io/gpu-domain": "STRICT_SPREAD"}'
    berth.dev/group-topology-strategy: '{"ray.io/node-id": "STRICT_SPREAD"}'
spec:
  headGroupSpec:
    template:
      spec:
        containers:
        - {name: head, image: ray, resources: {limits: {cpu: 2}}}
  workerGroupSpecs:
  - groupName: model
    replicas: 2
    minReplicas: 2
    maxReplicas: 2
    numOfHosts: 2
    template:
      spec:
        containers:
        - {name: worker, image: ray, resources: {limits: {nvidia.com/gpu: 4}}}
