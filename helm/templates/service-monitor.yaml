{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: berth-system
  labels: {{- merge (dict) .labels (include "berth.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "berth.labels" . | nindent 6 }}
  endpoints:
  - {port: http, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}
