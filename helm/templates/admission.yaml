{{- /* These three files are what `berth serve --standalone` creates. */}}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- /* Deleting it would delete the configuration. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
---
{{- /* Berth adds caBundle, and the rules and conditions that follow from its configuration. */}}
{{- range .Files.Get "files/webhooks.yaml" | splitList "\n---\n" }}
{{- $registration := fromYaml . }}
{{- range $registration.webhooks }}
{{- $_ := merge .clientConfig.service (dict "namespace" "berth-system" "name" "berth" "port" 443) }}
{{- end }}
{{ toYaml $registration }}
---
{{- end }}
{{ .Files.Get "files/policies.yaml" }}
