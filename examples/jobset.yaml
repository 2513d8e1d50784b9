# Two Jobs of two pods that start together. Each Job is in one rack.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/group-topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  replicatedJobs:
  - name: slice
    replicas: 2
    template:
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            restartPolicy: Never
            containers:
            - {name: trainer, image: trainer, resources: {limits: {nvidia.com/gpu: 6}}}
