# Written by `make chart` from berth/manifests. Make changes there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedulerconfigurations.berth.dev
spec:
  group: berth.dev
  scope: Cluster
  names:
    kind: SchedulerConfiguration
    plural: schedulerconfigurations
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: Active
      type: integer
      jsonPath: .status.activeVersion
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - rule: self.metadata.name == 'berth'
          message: the one configuration is named berth
