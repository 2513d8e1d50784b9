# Two pods in one rack, each with four GPUs of at least 64 GiB that it claims through DRA.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 4
          selectors:
          - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('64Gi')) >= 0"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: claims
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
      containers:
      - name: main
        image: example.com/train
        resources: {claims: [{name: gpus}]}
