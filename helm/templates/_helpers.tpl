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

{{/* The server's ports, as YAML. `helm upgrade --reuse-values` may bring none. */}}
{{- define "berth.ports" -}}
{{- $ports := merge (dict) (.Values.server.ports | default dict) (dict "webhook" 9443 "extender" 8888 "http" 8080) }}
{{- $numbers := list (int $ports.webhook) (int $ports.extender) (int $ports.http) }}
{{- if lt (len (uniq $numbers)) 3 }}
{{- fail "server.ports has one port twice. Give each its own." }}
{{- end }}
{{- if and .Values.server.hostNetwork (or (has 10250 $numbers) (lt (min $ports.webhook $ports.extender $ports.http) 1024)) }}
{{- fail "with server.hostNetwork, server.ports must be 1024 or above, and not the kubelet's 10250." }}
{{- end }}
{{- toYaml $ports }}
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
  annotations: {berth.dev/chart-version: {{ quote $root.Chart.AppVersion }}}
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
      {{- if $values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        {{- $ports := include "berth.ports" $root | fromYaml }}
        {{- $lowest := min $ports.webhook $ports.extender $ports.http }}
        {{- if and (eq $component "server") (lt $lowest 1024) }}
        # This is the pod's own setting, and lets it listen there without being root.
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: {{ quote $lowest }}}]
        {{- end }}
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
