# Twelve one-GPU pods that start together in one rack, or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    team: research
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  completions: 12
  parallelism: 12
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: trainer
        image: trainer
        resources:
          limits: {nvidia.com/gpu: 1}
