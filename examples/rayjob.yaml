# A head and two workers in one rack, for at most two hours. Its submitter's quota is kept.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels: {team: research, ray.io/gang-scheduling-enabled: "true"}
  annotations:
    berth.dev/topology-strategy: '{"ray.io/gpu-domain": "STRICT_PACK"}'
    berth.dev/max-runtime: 2h
spec:
  entrypoint: python tune.py
  shutdownAfterJobFinishes: true  # KubeRay allows a suspension only with this.
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
          - {name: head, image: ray, resources: {limits: {cpu: 2}}}
    workerGroupSpecs:
    - groupName: trials
      replicas: 2
      template:
        spec:
          containers:
          - {name: worker, image: ray, resources: {limits: {nvidia.com/gpu: 8}}}
