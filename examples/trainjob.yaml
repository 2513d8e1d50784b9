# Three nodes in one rack. One is the launcher, which comes later and has its room kept.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: mpi
spec:
  mlPolicy:
    mpi: {runLauncherAsNode: true}
  template:
    spec:
      replicatedJobs:
      - name: node
        template:
          spec:
            template: &pod
              spec:
                restartPolicy: Never
                containers: [{name: node, image: trainer}]
      - name: launcher
        dependsOn: [{name: node, status: Ready}]
        template:
          metadata:
            labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
          spec:
            template: *pod
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: distil
  labels: {team: research}
  annotations:
    berth.dev/gang-size: all
    berth.dev/topology-strategy: '{"example.com/rack": "STRICT_PACK"}'
spec:
  runtimeRef: {kind: TrainingRuntime, name: mpi}
  trainer:
    numNodes: 3
    resourcesPerNode: {limits: {nvidia.com/gpu: 4}}
