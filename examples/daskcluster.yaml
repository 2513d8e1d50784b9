# A scheduler and three workers that start together, with the workers in one rack.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: frames
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  scheduler:
    spec:
      containers:
      - {name: scheduler, image: dask, args: [dask-scheduler], resources: {limits: {cpu: "1"}}}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: frames, dask.org/component: scheduler}
      ports: [{name: tcp-comm, port: 8786}]
  worker:
    replicas: 3
    spec:
      containers:
      - {name: worker, image: dask, args: [dask-worker], resources: {limits: {nvidia.com/gpu: "4"}}}
