# A driver that starts only together with room for its three executors, which go in one rack.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: etl
  labels: {team: research}
  annotations:
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  type: Scala
  mode: cluster
  image: spark
  sparkVersion: 4.0.0
  mainApplicationFile: local:///opt/etl.jar
  driver: {cores: 1, memory: 2g}
  executor:
    instances: 3
    cores: 4
    memory: 8g
    gpu: {name: nvidia.com/gpu, quantity: 4}
