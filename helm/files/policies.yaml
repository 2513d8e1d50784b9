# Written by `make chart` from berth/manifests. Make changes there.
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-new-pods
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - CREATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((!object.metadata.?annotations[?''berth.dev/admission''].hasValue()) && (!object.metadata.?annotations[?''berth.dev/claim''].hasValue())
      && (!(request.userInfo.username == ''system:serviceaccount:kube-system:daemon-set-controller''
      || request.userInfo.username.startsWith(''system:node:'') || (request.userInfo.username == ''system:kube-controller-manager''
      && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.kind
      == ''DaemonSet''))) || !(object.metadata.?annotations.orValue({}).exists(key, key in [''berth.dev/admission'',
      ''berth.dev/claim'', ''berth.dev/queue'', ''berth.dev/flavor'', ''berth.dev/reason'', ''berth.dev/evicting'',
      ''berth.dev/asked-profile'', ''berth.dev/asked-priority'', ''berth.dev/inherits'', ''berth.dev/recheck'',
      ''berth.dev/user'']) || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission'')))
      && (!object.spec.?priorityClassName.orValue('''').startsWith(''berth-priority-'') || object.metadata.?annotations[?''berth.dev/asked-profile''].hasValue())
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!object.metadata.?annotations[?''berth.dev/admission''].hasValue()'
    message: only Berth writes the annotation berth.dev/admission. Remove it.
    reason: Forbidden
  - expression: '!object.metadata.?annotations[?''berth.dev/claim''].hasValue()'
    message: only Berth writes the annotation berth.dev/claim. Remove it.
    reason: Forbidden
  - expression: '!(request.userInfo.username == ''system:serviceaccount:kube-system:daemon-set-controller''
      || request.userInfo.username.startsWith(''system:node:'') || (request.userInfo.username == ''system:kube-controller-manager''
      && has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(owner, owner.kind
      == ''DaemonSet''))) || !(object.metadata.?annotations.orValue({}).exists(key, key in [''berth.dev/admission'',
      ''berth.dev/claim'', ''berth.dev/queue'', ''berth.dev/flavor'', ''berth.dev/reason'', ''berth.dev/evicting'',
      ''berth.dev/asked-profile'', ''berth.dev/asked-priority'', ''berth.dev/inherits'', ''berth.dev/recheck'',
      ''berth.dev/user'']) || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission''))'
    message: Berth does not manage DaemonSet or mirror pods. Remove its annotations and its gate.
    reason: Forbidden
  - expression: '!object.spec.?priorityClassName.orValue('''').startsWith(''berth-priority-'') ||
      object.metadata.?annotations[?''berth.dev/asked-profile''].hasValue()'
    message: the PriorityClasses berth-priority-N are for pods that Berth manages. Name another.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-new-pods
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-new-pods
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-pod-changes
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods
      operations:
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((!oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission'')
      || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission''))
      && (object.metadata.?annotations.orValue({}).all(key, !(key.startsWith(''berth.dev/'') && !(key
      in [''berth.dev/set-priority'', ''berth.dev/set-priority-class'', ''berth.dev/set-paused'',
      ''berth.dev/set-queue''])) || (key in oldObject.metadata.?annotations.orValue({}) && oldObject.metadata.?annotations.orValue({})[key]
      == object.metadata.?annotations.orValue({})[key])) && oldObject.metadata.?annotations.orValue({}).all(key,
      !(key.startsWith(''berth.dev/'') && !(key in [''berth.dev/set-priority'', ''berth.dev/set-priority-class'',
      ''berth.dev/set-paused'', ''berth.dev/set-queue''])) || key in object.metadata.?annotations.orValue({}))
      && object.metadata.?labels.orValue({}).all(key, !(key.startsWith(''berth.dev/'') && !(key in
      [''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'', ''berth.dev/paused''])) || (key
      in oldObject.metadata.?labels.orValue({}) && oldObject.metadata.?labels.orValue({})[key] ==
      object.metadata.?labels.orValue({})[key])) && oldObject.metadata.?labels.orValue({}).all(key,
      !(key.startsWith(''berth.dev/'') && !(key in [''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'',
      ''berth.dev/paused''])) || key in object.metadata.?labels.orValue({}))) && (!object.metadata.?ownerReferences.orValue([]).exists(ref,
      ref.kind == ''DaemonSet'') || oldObject.metadata.?ownerReferences.orValue([]).exists(ref, ref.kind
      == ''DaemonSet'')) && (object.metadata.?annotations[?''berth.dev/set-queue''].orValue('''')
      == oldObject.metadata.?annotations[?''berth.dev/set-queue''].orValue('''') || !(object.metadata.?annotations[?''berth.dev/set-queue''].orValue('''')
      + oldObject.metadata.?annotations[?''berth.dev/set-queue''].orValue('''')).contains(object.metadata.uid))
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!oldObject.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission'')
      || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == ''berth.dev/admission'')'
    message: only Berth removes the gate berth.dev/admission. `berth explain` says why the pod waits.
    reason: Forbidden
  - expression: 'variables.observed ? object.metadata.?annotations.orValue({}).all(key, !(key in [''berth.dev/admission'',
      ''berth.dev/claim'', ''berth.dev/queue'', ''berth.dev/flavor'', ''berth.dev/reason'', ''berth.dev/evicting'',
      ''berth.dev/asked-profile'', ''berth.dev/asked-priority'', ''berth.dev/inherits'', ''berth.dev/recheck'',
      ''berth.dev/user'']) || (key in oldObject.metadata.?annotations.orValue({}) && oldObject.metadata.?annotations.orValue({})[key]
      == object.metadata.?annotations.orValue({})[key])) && oldObject.metadata.?annotations.orValue({}).all(key,
      !(key in [''berth.dev/admission'', ''berth.dev/claim'', ''berth.dev/queue'', ''berth.dev/flavor'',
      ''berth.dev/reason'', ''berth.dev/evicting'', ''berth.dev/asked-profile'', ''berth.dev/asked-priority'',
      ''berth.dev/inherits'', ''berth.dev/recheck'', ''berth.dev/user'']) || key in object.metadata.?annotations.orValue({}))
      : object.metadata.?annotations.orValue({}).all(key, !(key.startsWith(''berth.dev/'') && !(key
      in [''berth.dev/set-priority'', ''berth.dev/set-priority-class'', ''berth.dev/set-paused'',
      ''berth.dev/set-queue''])) || (key in oldObject.metadata.?annotations.orValue({}) && oldObject.metadata.?annotations.orValue({})[key]
      == object.metadata.?annotations.orValue({})[key])) && oldObject.metadata.?annotations.orValue({}).all(key,
      !(key.startsWith(''berth.dev/'') && !(key in [''berth.dev/set-priority'', ''berth.dev/set-priority-class'',
      ''berth.dev/set-paused'', ''berth.dev/set-queue''])) || key in object.metadata.?annotations.orValue({}))
      && object.metadata.?labels.orValue({}).all(key, !(key.startsWith(''berth.dev/'') && !(key in
      [''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'', ''berth.dev/paused''])) || (key
      in oldObject.metadata.?labels.orValue({}) && oldObject.metadata.?labels.orValue({})[key] ==
      object.metadata.?labels.orValue({})[key])) && oldObject.metadata.?labels.orValue({}).all(key,
      !(key.startsWith(''berth.dev/'') && !(key in [''berth.dev/priority'', ''kueue.x-k8s.io/priority-class'',
      ''berth.dev/paused''])) || key in object.metadata.?labels.orValue({}))'
    message: a pod's berth.dev/ labels and annotations cannot be changed, except for berth.dev/priority
      and berth.dev/paused. Create it again.
    reason: Forbidden
  - expression: '!object.metadata.?ownerReferences.orValue([]).exists(ref, ref.kind == ''DaemonSet'')
      || oldObject.metadata.?ownerReferences.orValue([]).exists(ref, ref.kind == ''DaemonSet'') ||
      namespaceObject.metadata.?labels[?''berth.dev/managed''].orValue('''') != ''true'' || request.userInfo.username
      == ''system:serviceaccount:kube-system:daemon-set-controller'' || request.userInfo.username.startsWith(''system:node:'')
      || (request.userInfo.username == ''system:kube-controller-manager'' && has(object.metadata.ownerReferences)
      && object.metadata.ownerReferences.exists(owner, owner.kind == ''DaemonSet''))'
    message: a pod in a managed namespace cannot be given to a DaemonSet. Remove that owner.
    reason: Forbidden
  - expression: object.metadata.?annotations[?'berth.dev/set-queue'].orValue('') == oldObject.metadata.?annotations[?'berth.dev/set-queue'].orValue('')
      || !(object.metadata.?annotations[?'berth.dev/set-queue'].orValue('') + oldObject.metadata.?annotations[?'berth.dev/set-queue'].orValue('')).contains(object.metadata.uid)
      || authorizer.group('berth.dev').resource('schedulerconfigurations').check('update').allowed()
    message: only someone who may change Berth's configuration moves work to another queue. Leave
      the annotation berth.dev/set-queue as it is.
    reason: Forbidden
  variables:
  - name: observed
    expression: namespaceObject.metadata.?labels[?'berth.dev/managed'].orValue('') == 'observe' &&
      !oldObject.metadata.?annotations[?'berth.dev/asked-profile'].hasValue()
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-pod-changes
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-pod-changes
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-resizes
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/resize
      operations:
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((object.spec == oldObject.spec) || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!variables.managed || (object.spec.?containers.orValue([]).all(c, oldObject.spec.?containers.orValue([]).exists(was,
      was.name == c.name && c.?resources.?requests.orValue({}).all(name, name in was.?resources.?requests.orValue({})
      && !quantity(string(c.?resources.?requests.orValue({})[name])).isGreaterThan(quantity(string(was.?resources.?requests.orValue({})[name]))))))
      && object.spec.?initContainers.orValue([]).all(c, oldObject.spec.?initContainers.orValue([]).exists(was,
      was.name == c.name && c.?resources.?requests.orValue({}).all(name, name in was.?resources.?requests.orValue({})
      && !quantity(string(c.?resources.?requests.orValue({})[name])).isGreaterThan(quantity(string(was.?resources.?requests.orValue({})[name]))))))
      && object.spec.?resources.?requests.orValue({}).all(name, name in oldObject.spec.?resources.?requests.orValue({})
      && !quantity(string(object.spec.?resources.?requests.orValue({})[name])).isGreaterThan(quantity(string(oldObject.spec.?resources.?requests.orValue({})[name])))))'
    message: a managed pod's requests cannot grow in place, past its quota. Create it again.
    reason: Forbidden
  variables:
  - name: managed
    expression: namespaceObject.metadata.?labels[?'berth.dev/managed'].orValue('') == 'true' || oldObject.metadata.?annotations[?'berth.dev/asked-profile'].hasValue()
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-resizes
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-resizes
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-bindings
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - pods/binding
      - bindings
      operations:
      - CREATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((authorizer.group('''').resource(''pods'').subresource(''binding'').check(''create'').allowed())
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: authorizer.group('').resource('bindings').check('create').allowed()
    message: only a scheduler binds pods in a managed namespace. Use a nodeSelector.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-bindings
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-bindings
  validationActions:
  - Deny
  matchResources:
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
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-daemon-sets
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - apps
      apiVersions:
      - v1
      resources:
      - daemonsets
      operations:
      - CREATE
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((oldObject != null && object.spec == oldObject.spec) || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: size(variables.pod.?resources.?requests.orValue({})) == 0 && size(variables.pod.?resources.?limits.orValue({}))
      == 0 && size(variables.pod.?resourceClaims.orValue([])) == 0 && variables.pod.containers.all(c,
      size(c.?resources.?requests.orValue({})) == 0 && size(c.?resources.?limits.orValue({})) == 0)
      && variables.pod.?initContainers.orValue([]).all(c, size(c.?resources.?requests.orValue({}))
      == 0 && size(c.?resources.?limits.orValue({})) == 0)
    message: no quota covers a DaemonSet's pods, so in a managed namespace they may request nothing.
      Use a Deployment, or ask a cluster administrator.
    reason: Forbidden
  variables:
  - name: pod
    expression: object.spec.template.spec
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-daemon-sets
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-daemon-sets
  validationActions:
  - Deny
  matchResources:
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
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-owners
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - jobs
      - jobs/status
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
      - jobsets/status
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
      - pytorchjobs/status
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    - apiGroups:
      - ray.io
      apiVersions:
      - '*'
      resources:
      - rayjobs
      - rayjobs/status
      operations:
      - CREATE
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((!object.metadata.?annotations[?''berth.dev/suspended''].hasValue() || (oldObject
      != null && oldObject.metadata.?annotations[?''berth.dev/suspended''] == object.metadata.?annotations[?''berth.dev/suspended''])
      || (!object.metadata.?annotations[?''berth.dev/suspended''].value().contains(object.metadata.?uid.orValue(''(none)''))
      && object.metadata.?annotations[?''berth.dev/suspended''].value().contains(''"uid"''))) || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!object.metadata.?annotations[?''berth.dev/suspended''].hasValue() || (oldObject
      != null && oldObject.metadata.?annotations[?''berth.dev/suspended''] == object.metadata.?annotations[?''berth.dev/suspended''])
      || (!object.metadata.?annotations[?''berth.dev/suspended''].value().contains(object.metadata.?uid.orValue(''(none)''))
      && object.metadata.?annotations[?''berth.dev/suspended''].value().contains(''"uid"''))'
    message: only Berth writes the annotation berth.dev/suspended. Leave it as it is, or remove it.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-owners
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-owners
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-custom-owners
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - '*'
      apiVersions:
      - '*'
      resources:
      - '*'
      operations:
      - UPDATE
      scope: Namespaced
    excludeResourceRules:
    - apiGroups:
      - ''
      - apps
      - batch
      - autoscaling
      - policy
      - coordination.k8s.io
      - discovery.k8s.io
      - events.k8s.io
      - resource.k8s.io
      apiVersions:
      - '*'
      resources:
      - '*'
      operations:
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!((!object.metadata.?annotations[?''berth.dev/suspended''].hasValue() || (oldObject
      != null && oldObject.metadata.?annotations[?''berth.dev/suspended''] == object.metadata.?annotations[?''berth.dev/suspended''])
      || !object.metadata.?annotations[?''berth.dev/suspended''].value().contains(object.metadata.?uid.orValue(''(none)'')))
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!object.metadata.?annotations[?''berth.dev/suspended''].hasValue() || (oldObject
      != null && oldObject.metadata.?annotations[?''berth.dev/suspended''] == object.metadata.?annotations[?''berth.dev/suspended''])
      || !object.metadata.?annotations[?''berth.dev/suspended''].value().contains(object.metadata.?uid.orValue(''(none)''))'
    message: only Berth writes the annotation berth.dev/suspended. Leave it as it is, or remove it.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-custom-owners
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-custom-owners
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-moves
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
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
  matchConditions:
  - name: suspect
    expression: '!((object.metadata.?annotations[?''berth.dev/set-queue''].orValue('''') == oldObject.metadata.?annotations[?''berth.dev/set-queue''].orValue('''')
      || !(object.metadata.?annotations[?''berth.dev/set-queue''].orValue('''') + oldObject.metadata.?annotations[?''berth.dev/set-queue''].orValue('''')).contains(object.metadata.uid))
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: object.metadata.?annotations[?'berth.dev/set-queue'].orValue('') == oldObject.metadata.?annotations[?'berth.dev/set-queue'].orValue('')
      || !(object.metadata.?annotations[?'berth.dev/set-queue'].orValue('') + oldObject.metadata.?annotations[?'berth.dev/set-queue'].orValue('')).contains(object.metadata.uid)
      || authorizer.group('berth.dev').resource('schedulerconfigurations').check('update').allowed()
    message: only someone who may change Berth's configuration moves work to another queue. Leave
      the annotation berth.dev/set-queue as it is.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-moves
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-moves
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - berth-system
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-users
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      resources:
      - replicationcontrollers
      - replicationcontrollers/status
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
      - deployments/status
      - replicasets
      - replicasets/status
      - statefulsets
      - statefulsets/status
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
      - jobs/status
      - cronjobs
      - cronjobs/status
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
      - rayclusters/status
      - rayjobs
      - rayjobs/status
      - rayservices
      - rayservices/status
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
      - jobsets/status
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
      - leaderworkersets/status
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
      - pytorchjobs/status
      - tfjobs
      - tfjobs/status
      - mpijobs
      - mpijobs/status
      - xgboostjobs
      - xgboostjobs/status
      - jaxjobs
      - jaxjobs/status
      - paddlejobs
      - paddlejobs/status
      - notebooks
      - notebooks/status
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
      - trainjobs/status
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
      - workflows/status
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
      - sparkapplications/status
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
      - daskclusters/status
      - daskjobs
      - daskjobs/status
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
      - jobs/status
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
      - appwrappers/status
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
      - inferenceservices/status
      operations:
      - CREATE
      - UPDATE
      scope: '*'
  matchConditions:
  - name: suspect
    expression: '!(((oldObject != null && oldObject.metadata.?annotations[?''berth.dev/user''] ==
      object.metadata.?annotations[?''berth.dev/user'']) || (oldObject == null && object.metadata.?annotations[?''berth.dev/user''].orValue(request.userInfo.username)
      == request.userInfo.username)) || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: (oldObject != null && oldObject.metadata.?annotations[?'berth.dev/user'] == object.metadata.?annotations[?'berth.dev/user'])
      || (oldObject == null && object.metadata.?annotations[?'berth.dev/user'].orValue(request.userInfo.username)
      == request.userInfo.username) || (has(object.metadata.ownerReferences) && oldObject == null
      && (request.userInfo.username == 'system:kube-controller-manager' || (request.userInfo.username.startsWith('system:serviceaccount:')
      && authorizer.group(request.resource.group).resource(request.resource.resource).check('create').allowed())))
    message: only Berth writes the annotation berth.dev/user. Leave it out of a new object, and leave
      it as it is on an old one.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-users
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-users
  validationActions:
  - Deny
  matchResources:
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
    objectSelector: {}
    matchPolicy: Equivalent
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-user-templates
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {}
    objectSelector: {}
    matchPolicy: Equivalent
    resourceRules:
    - apiGroups:
      - batch
      apiVersions:
      - v1
      resources:
      - cronjobs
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
  matchConditions:
  - name: suspect
    expression: '!((!object.?spec.?jobTemplate.?metadata.?annotations[?''berth.dev/user''].hasValue()
      && object.?spec.?replicatedJobs.orValue([]).all(job, !job.?template.?metadata.?annotations[?''berth.dev/user''].hasValue()))
      || authorizer.group(''berth.dev'').resource(''schedulerconfigurations'').check(''override'').allowed())'
  validations:
  - expression: '!object.?spec.?jobTemplate.?metadata.?annotations[?''berth.dev/user''].hasValue()
      && object.?spec.?replicatedJobs.orValue([]).all(job, !job.?template.?metadata.?annotations[?''berth.dev/user''].hasValue())'
    message: only Berth writes the annotation berth.dev/user. Take it out of the Jobs' template.
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: berth-user-templates
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: berth-user-templates
  validationActions:
  - Deny
  matchResources:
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
    objectSelector: {}
    matchPolicy: Equivalent
