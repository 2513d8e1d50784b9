# A Volcano Job is a gang as it stands. Here its workers also go in one rack.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: fold
  labels: {team: research}
  annotations:
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  schedulerName: gpu-binpack  # Any of Berth's profiles. Define one named volcano to leave this out.
  minAvailable: 4
  tasks:
  - name: master
    replicas: 1
    template:
      spec:
        restartPolicy: Never
        containers:
        - {name: master, image: folder, resources: {limits: {cpu: 1}}}
  - name: worker
    replicas: 3
    template:
      spec:
        restartPolicy: Never
        containers:
        - {name: worker, image: folder, resources: {limits: {nvidia.com/gpu: 4}}}
