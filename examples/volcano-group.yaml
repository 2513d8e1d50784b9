# A Job whose pods were marked for Volcano. Berth reads their group and its minimum.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels: {team: research}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: sweep
        scheduling.volcano.sh/group-min-member: "3"
    spec:
      restartPolicy: Never
      containers:
      - {name: trial, image: trainer, resources: {limits: {nvidia.com/gpu: 1}}}
