# Written by `make chart` from berth/manifests. Make changes there.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth-owners
  annotations:
    admissions.enforcer/disabled: 'true'
webhooks:
- name: owners.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /owners
  sideEffects: None
  failurePolicy: Ignore
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - replicationcontrollers
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - deployments
    - replicasets
    - statefulsets
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    - cronjobs
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - ray.io
    apiVersions:
    - '*'
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - '*'
    resources:
    - jobsets
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - '*'
    resources:
    - leaderworkersets
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - '*'
    resources:
    - pytorchjobs
    - tfjobs
    - mpijobs
    - xgboostjobs
    - jaxjobs
    - paddlejobs
    - notebooks
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - '*'
    resources:
    - trainjobs
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - argoproj.io
    apiVersions:
    - '*'
    resources:
    - workflows
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - '*'
    resources:
    - sparkapplications
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - kubernetes.dask.org
    apiVersions:
    - '*'
    resources:
    - daskclusters
    - daskjobs
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - batch.volcano.sh
    apiVersions:
    - '*'
    resources:
    - jobs
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - workload.codeflare.dev
    apiVersions:
    - '*'
    resources:
    - appwrappers
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  - apiGroups:
    - serving.kserve.io
    apiVersions:
    - '*'
    resources:
    - inferenceservices
    operations:
    - CREATE
    - UPDATE
    scope: '*'
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: new-user
    expression: '!(oldObject != null && oldObject.metadata.?annotations[?''berth.dev/user''] == object.metadata.?annotations[?''berth.dev/user''])'
  timeoutSeconds: 5
- name: controls.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /controls
  sideEffects: None
  failurePolicy: Fail
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - replicationcontrollers
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - apps
    apiVersions:
    - v1
    resources:
    - deployments
    - replicasets
    - statefulsets
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - batch
    apiVersions:
    - v1
    resources:
    - jobs
    - cronjobs
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - ray.io
    apiVersions:
    - '*'
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - jobset.x-k8s.io
    apiVersions:
    - '*'
    resources:
    - jobsets
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - leaderworkerset.x-k8s.io
    apiVersions:
    - '*'
    resources:
    - leaderworkersets
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - kubeflow.org
    apiVersions:
    - '*'
    resources:
    - pytorchjobs
    - tfjobs
    - mpijobs
    - xgboostjobs
    - jaxjobs
    - paddlejobs
    - notebooks
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - trainer.kubeflow.org
    apiVersions:
    - '*'
    resources:
    - trainjobs
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - argoproj.io
    apiVersions:
    - '*'
    resources:
    - workflows
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - sparkoperator.k8s.io
    apiVersions:
    - '*'
    resources:
    - sparkapplications
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - kubernetes.dask.org
    apiVersions:
    - '*'
    resources:
    - daskclusters
    - daskjobs
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - batch.volcano.sh
    apiVersions:
    - '*'
    resources:
    - jobs
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - workload.codeflare.dev
    apiVersions:
    - '*'
    resources:
    - appwrappers
    operations:
    - UPDATE
    scope: '*'
  - apiGroups:
    - serving.kserve.io
    apiVersions:
    - '*'
    resources:
    - inferenceservices
    operations:
    - UPDATE
    scope: '*'
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: uses-a-control
    expression: '[''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'', ''berth.dev/paused''].exists(key,
      object.metadata.?labels[?key] != oldObject.metadata.?labels[?key]) || ![''berth.dev/set-priority'',
      ''berth.dev/set-priority-class'', ''berth.dev/set-paused'', ''berth.dev/set-queue''].all(key,
      object.metadata.?annotations[?key].orValue('''') == oldObject.metadata.?annotations[?key].orValue('''')
      || !(object.metadata.?annotations[?key].orValue('''') + oldObject.metadata.?annotations[?key].orValue('''')).contains(object.metadata.uid))'
- name: opted-in-controls.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /controls
  sideEffects: None
  failurePolicy: Fail
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - UPDATE
    scope: '*'
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: NotIn
      values:
      - 'true'
  matchConditions:
  - name: was-routed
    expression: oldObject.metadata.?annotations[?'berth.dev/asked-profile'].hasValue()
  - name: uses-a-control
    expression: '[''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'', ''berth.dev/paused''].exists(key,
      object.metadata.?labels[?key] != oldObject.metadata.?labels[?key]) || ![''berth.dev/set-priority'',
      ''berth.dev/set-priority-class'', ''berth.dev/set-paused'', ''berth.dev/set-queue''].all(key,
      object.metadata.?annotations[?key].orValue('''') == oldObject.metadata.?annotations[?key].orValue('''')
      || !(object.metadata.?annotations[?key].orValue('''') + oldObject.metadata.?annotations[?key].orValue('''')).contains(object.metadata.uid))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
  annotations:
    admissions.enforcer/disabled: 'true'
webhooks:
- name: marks.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /marks
  sideEffects: None
  failurePolicy: Fail
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
    scope: '*'
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: NotIn
      values:
      - 'true'
  matchConditions:
  - name: is-marked
    expression: object.metadata.?annotations.orValue({}).exists(key, key in ['berth.dev/admission',
      'berth.dev/claim', 'berth.dev/queue', 'berth.dev/flavor', 'berth.dev/reason', 'berth.dev/evicting',
      'berth.dev/asked-profile', 'berth.dev/asked-priority', 'berth.dev/inherits', 'berth.dev/recheck',
      'berth.dev/user']) || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'berth.dev/admission')
- name: managed-namespaces.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /pods
  sideEffects: None
  failurePolicy: Fail
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
    scope: '*'
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: In
      values:
      - 'true'
  matchConditions:
  - name: not-a-node-agent
    expression: '!(request.userInfo.username == ''system:serviceaccount:kube-system:daemon-set-controller''
      || request.userInfo.username.startsWith(''system:node:'') || (request.userInfo.username == ''system:kube-controller-manager''
      && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.kind
      == ''DaemonSet'')))'
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 20
- name: opted-in-pods.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /pods
  sideEffects: None
  failurePolicy: Fail
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - berth-system
    - key: berth.dev/managed
      operator: NotIn
      values:
      - 'true'
      - observe
  matchConditions:
  - name: not-a-node-agent
    expression: '!(request.userInfo.username == ''system:serviceaccount:kube-system:daemon-set-controller''
      || request.userInfo.username.startsWith(''system:node:'') || (request.userInfo.username == ''system:kube-controller-manager''
      && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.kind
      == ''DaemonSet'')))'
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 20
- name: configuration.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /configuration
  sideEffects: None
  failurePolicy: Ignore
  rules:
  - apiGroups:
    - berth.dev
    apiVersions:
    - '*'
    resources:
    - schedulerconfigurations
    operations:
    - CREATE
    - UPDATE
    scope: '*'
- name: probe.berth.dev
  admissionReviewVersions:
  - v1
  clientConfig:
    service:
      path: /probe
  sideEffects: None
  failurePolicy: Fail
