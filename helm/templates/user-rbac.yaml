# berth-viewer is a ClusterRole and a Role, so that pods/proxy reaches no pod outside berth-system.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "berth.clusterMetadata" "berth-viewer" | nindent 2 }}
rules:
- {apiGroups: [berth.dev], resources: [schedulerconfigurations], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" "berth-viewer" | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/proxy], verbs: [get, create]}
---
# On top of berth-viewer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "berth.clusterMetadata" "berth-editor" | nindent 2 }}
rules:
- {apiGroups: [berth.dev], resources: [schedulerconfigurations], verbs: [create, update, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "berth.clusterMetadata" "berth-trusted" | nindent 2 }}
rules:
- {apiGroups: [berth.dev], resources: [schedulerconfigurations], verbs: [override]}
{{- $viewers := concat .Values.rbac.viewers .Values.rbac.editors }}
{{- include "berth.binding" (list "ClusterRole" "berth-viewer" $viewers) }}
{{- include "berth.binding" (list "Role" "berth-viewer" $viewers) }}
{{- include "berth.binding" (list "ClusterRole" "berth-editor" .Values.rbac.editors) }}
{{- include "berth.binding" (list "ClusterRole" "berth-trusted" .Values.rbac.trusted) }}
