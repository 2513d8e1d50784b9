# Two replicas, each a gang of a leader and a worker in one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
        - {name: server, image: server, resources: {limits: {nvidia.com/gpu: 6}}}
