# A parameter server and three workers that start together, with the workers in one rack.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: rank
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  tfReplicaSpecs:
    PS:
      replicas: 1
      template:
        spec:
          containers:
          - {name: tensorflow, image: trainer, resources: {limits: {cpu: 2}}}
    Worker:
      replicas: 3
      template:
        spec:
          containers:
          - {name: tensorflow, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}
