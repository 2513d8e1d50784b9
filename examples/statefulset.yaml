# Three replicas that start together, each on a node of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/strategy: STRICT_SPREAD
spec:
  replicas: 3
  podManagementPolicy: Parallel  # The default waits for each pod in turn.
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      containers:
      - {name: shard, image: shard, resources: {limits: {nvidia.com/gpu: 2}}}
