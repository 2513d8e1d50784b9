{{/* Names are fixed, as a cluster has one Berth and its commands know where to look. */}}
{{- define "berth.metadata" -}}
name: {{ . }}
namespace: berth-system
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.clusterMetadata" -}}
name: {{ . }}
labels: {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
{{- end }}

{{/* Takes the component: server or scheduler. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "berth.webhookSecret" -}}
{{- with .Values.certificates }}
{{- if and .certManager.enabled .existingSecret }}
{{- fail "certificates.certManager and certificates.existingSecret are both set. Keep one." }}
{{- end }}
{{- if has .existingSecret (list "berth-tls" "berth-scheduler-tls") }}
{{- fail "certificates.existingSecret names a Secret that Berth writes. Choose another name." }}
{{- end }}
{{- ternary "berth-webhook-tls" .existingSecret .certManager.enabled }}
{{- end }}
{{- end }}

{{- define "berth.exposure" -}}
{{- $isScraped := and .Values.serviceMonitor.enabled (eq .Values.http.expose "health") }}
{{- ternary "metrics" .Values.http.expose $isScraped }}
{{- end }}

{{/* A Deployment and its disruption budget, up to the containers. Takes (root, name, component). */}}
{{- define "berth.deployment" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $component := index . 2 }}
{{- $values := index $root.Values $component -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "berth.metadata" $name | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "berth.metadata" $name | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "berth.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "berth.selector" $component | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels: {{- include "berth.selector" $component | nindent 12 }}
      {{- end }}
      {{- with $root.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}

{{- define "berth.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (kind, name, subjects). A RoleBinding is in berth-system. */}}
{{- define "berth.binding" -}}
{{- $kind := index . 0 }}
{{- $name := index . 1 }}
{{- with index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include (ternary "berth.metadata" "berth.clusterMetadata" (eq $kind "Role")) $name | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{- toYaml . | nindent 0 }}
{{- end }}
{{- end }}
