# A notebook that is stopped after eight hours, until its user starts it again.
apiVersion: kubeflow.org/v1
kind: Notebook
metadata:
  name: lab
  labels: {team: research}
  annotations:
    berth.dev/max-runtime: 8h
spec:
  template:
    spec:
      containers:
      - {name: lab, image: jupyter, resources: {limits: {nvidia.com/gpu: 1}}}
