# A launcher and three workers that start together, with the workers in one rack.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: solve
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - {name: launcher, image: solver, resources: {limits: {cpu: 1}}}
    Worker:
      replicas: 3
      template:
        spec:
          containers:
          - {name: worker, image: solver, resources: {limits: {nvidia.com/gpu: 4}}}
