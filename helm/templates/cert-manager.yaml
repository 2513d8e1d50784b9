{{- with .Values.certificates.certManager }}
{{- if .enabled }}
{{- /* Berth reads the Secret and writes the caBundle itself, so the CA injector is not needed. */}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "berth.metadata" "berth-webhook" | nindent 2 }}
spec:
  secretName: {{ include "berth.webhookSecret" $ }}
  dnsNames: [berth.berth-system.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{- .issuerRef | default (dict "kind" "Issuer" "name" "berth") | toYaml | nindent 4 }}
{{- if not .issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "berth.metadata" "berth" | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
{{- end }}
