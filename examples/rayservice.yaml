# A head and three workers, with the workers in one rack. An upgrade needs room for a second cluster.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: chat
  labels: {team: research, ray.io/gang-scheduling-enabled: "true"}
  annotations:
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  serveConfigV2: "applications: [{name: chat, import_path: 'chat:app'}]"
  rayClusterConfig:
    headGroupSpec:
      template:
        spec:
          containers:
          - {name: head, image: ray, resources: {limits: {cpu: 2}}}
    workerGroupSpecs:
    - groupName: models
      replicas: 3
      template:
        spec:
          containers:
          - {name: worker, image: ray, resources: {limits: {nvidia.com/gpu: 4}}}
