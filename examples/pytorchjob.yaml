# A master and three workers, in as few racks as will hold them.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "PACK"}'
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
          - {name: pytorch, image: trainer, resources: {limits: {nvidia.com/gpu: 4}}}
    Worker:
      replicas: 3
      template: *pod
