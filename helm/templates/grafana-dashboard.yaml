{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
{{- /* The label by which Grafana's sidecar finds dashboards, unless it is told another. */}}
{{- $usual := dict "grafana_dashboard" "1" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-dashboard
  namespace: berth-system
  labels: {{- merge (dict) .labels $usual (include "berth.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  berth.json: | {{- $.Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
