{{- if ne .Release.Namespace "berth-system" }}
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "restricted" (.Values.server.hostNetwork | default false) }}
  annotations:
    # It holds the configuration's history.
    helm.sh/resource-policy: keep
{{- end }}
{{- $classes := list .Values.server.priorityClassName .Values.scheduler.priorityClassName }}
{{- if or (has "system-cluster-critical" $classes) (has "system-node-critical" $classes) }}
---
# GKE admits these classes outside kube-system only where a quota names them.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "berth.metadata" "berth-critical-pods" | nindent 2 }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
