apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" "berth" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "berth.clusterMetadata" "berth" | nindent 2 }}
rules:
# Planning, releasing, binding and evicting. It deletes a pod only where a PodDisruptionBudget must yield.
- {apiGroups: [""], resources: [namespaces, nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, resourcequotas], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch]}
# It gives back the devices of a start that failed.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch, create]}

# Workloads that Berth follows. It patches those that it can suspend.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get, list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch]}
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get, list, watch, patch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch, patch]}
- apiGroups: [kubeflow.org]
  resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs, notebooks]
  verbs: [get, list, watch, patch]
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get, list, watch, patch]}
- {apiGroups: [trainer.kubeflow.org], resources: [clustertrainingruntimes, trainingruntimes], verbs: [get]}
- {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get, list, watch, patch]}
- {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [get, list, watch, patch]}
- {apiGroups: [kubernetes.dask.org], resources: [daskclusters, daskjobs, daskworkergroups], verbs: [get, list, watch]}
- {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get, list, watch]}
- {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, list, watch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [get, list, watch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh], resources: [podgroups/status], verbs: [patch]}
# Volcano's PodGroup has no status subresource.
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
{{- range .Values.rbac.workloadKinds }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list, watch, patch]}
{{- end }}

# Other owners of pods, for their labels.
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [get, list, watch]}
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list, watch]}
- {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, list, watch]}
{{- range .Values.rbac.extraOwners }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get]}
{{- end }}

# Why an owner's pods were refused, or would be.
- {apiGroups: [""], resources: [events, limitranges], verbs: [list]}
# Whether whoever creates a pod is the controller of its owner.
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
# Its own objects. `override` exempts it from its admission policies.
- apiGroups: [berth.dev]
  resources: [schedulerconfigurations]
  verbs: [get, list, watch, override{{ if .Values.config }}, create{{ end }}]
- {apiGroups: [berth.dev], resources: [schedulerconfigurations/status], verbs: [patch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [berth, berth-extra]
  verbs: [list, watch, patch]
{{- if .Values.podGroupCRD }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [podgroups.scheduling.x-k8s.io]
  verbs: [create, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" "berth" | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth], verbs: [get, list, watch, update, patch]}
# It replaces and prunes the ConfigMaps of usage and history, whose names are not known in advance.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [berth-scheduler], verbs: [patch]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-tls, berth-scheduler-tls], verbs: [list, watch, update]}
{{- with include "berth.webhookSecret" . }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote . }}], verbs: [list, watch]}
{{- end }}
{{- if eq .Values.mode "second-scheduler" }}
- {apiGroups: [apps], resources: [deployments], resourceNames: [berth-scheduler], verbs: [patch]}
{{- else }}
- {apiGroups: [""], resources: [services], resourceNames: [berth], verbs: [get]}
{{- end }}
{{- $account := list (dict "kind" "ServiceAccount" "namespace" "berth-system" "name" "berth") }}
{{- include "berth.binding" (list "ClusterRole" "berth" $account) }}
{{- include "berth.binding" (list "Role" "berth" $account) }}
