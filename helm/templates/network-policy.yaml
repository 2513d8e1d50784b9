{{- with .Values.networkPolicy }}
{{- if .enabled }}
# It covers kube-scheduler's pods too, which have none of these ports and so take no calls.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "berth.metadata" "berth" | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "berth.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  # kube-scheduler, and a replica that passes a call on to the leader.
  - from:
    - podSelector:
        matchLabels: {{- include "berth.labels" . | nindent 10 }}
    ports: [{port: extender, protocol: TCP}, {port: http, protocol: TCP}]
  # The API server, for the webhook and for pods/proxy.
  - ports:
    - {port: webhook, protocol: TCP}
    - {port: http, protocol: TCP}
    {{- if eq $.Values.mode "single-scheduler" }}
    - {port: extender, protocol: TCP}
    {{- end }}
    {{- with .controlPlane }}
    from: {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .httpClients }}
  - ports: [{port: http, protocol: TCP}]
    from: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
