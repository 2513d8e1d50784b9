# Written by `make chart` from berth/manifests. Make changes there.
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-questions
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - berth.dev
      apiVersions:
      - '*'
      resources:
      - questions
      operations:
      - CREATE
      scope: '*'
  validations:
  - expression: request.dryRun && authorizer.group('').resource('pods').namespace(request.namespace).check('list').allowed()
    message: a Question must be a dry run, in a namespace whose pods you may list. Give another namespace
      with -n, or ask for the role `view` in this one.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-questions
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-questions
  validationActions:
  - Deny
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: questions.berth.dev
spec:
  group: berth.dev
  scope: Namespaced
  names:
    kind: Question
    plural: questions
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          topic:
            type: string
          parameters:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          code:
            type: integer
          answer:
            type: string
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-asker
rules:
- apiGroups:
  - berth.dev
  resources:
  - questions
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-asker
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-asker
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
