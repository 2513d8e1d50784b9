{{- $exposure := include "berth.exposure" . }}
{{- $ports := include "berth.ports" . | fromYaml }}
{{- include "berth.deployment" (list . "berth" "server") }}
      terminationGracePeriodSeconds: {{ add .Values.server.drainSeconds 25 }}
      containers:
      - name: berth
        image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [berth, serve]
        args:
        - --pod-name=$(POD_NAME)
        - --pod-ip=$(POD_IP)
        - --webhook-port={{ $ports.webhook }}
        - --extender-port={{ $ports.extender }}
        - --http-port={{ $ports.http }}
        - --lease-seconds={{ .Values.server.leaseSeconds }}
        - --drain-seconds={{ .Values.server.drainSeconds }}
        - --expose={{ $exposure }}
        {{- if eq .Values.mode "second-scheduler" }}
        - --extender-url=https://berth.berth-system.svc:8888
        - --scheduler-tls-dir=/etc/berth/tls
        {{- else }}
        - --single-scheduler
        - {{ printf "--scheduler-tls-dir=%s" .Values.singleScheduler.tlsDir | quote }}
        {{- with .Values.singleScheduler.extenderURL }}
        - {{ printf "--extender-url=%s" . | quote }}
        {{- end }}
        {{- end }}
        {{- with include "berth.webhookSecret" . }}
        - {{ printf "--webhook-secret=%s" . | quote }}
        {{- end }}
        {{- if .Values.config }}
        - --initial-config=/etc/berth/initial/config.yaml
        {{- end }}
        {{- if not .Values.podGroupCRD }}
        - --no-pod-group-crd
        {{- end }}
        env:
        - name: POD_NAME
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
        - name: POD_IP
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}
        ports:
        - {name: webhook, containerPort: {{ $ports.webhook }}, protocol: TCP}
        - {name: extender, containerPort: {{ $ports.extender }}, protocol: TCP}
        - {name: http, containerPort: {{ $ports.http }}, protocol: TCP}
        startupProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: http}
          periodSeconds: 2
          timeoutSeconds: 3
        {{- with .Values.server.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        securityContext: {{- include "berth.restricted" . | nindent 10 }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if .Values.config }}
        - {name: initial-config, mountPath: /etc/berth/initial, readOnly: true}
        {{- end }}
      volumes:
      # OpenSSL reads keys only from files, so they pass through here.
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
      {{- if .Values.config }}
      - {name: initial-config, configMap: {name: berth-initial-config}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "berth.metadata" "berth-initial-config" | nindent 2 }}
data:
  {{- $text := ternary .Values.config (toYaml .Values.config) (kindIs "string" .Values.config) }}
  {{- dict "config.yaml" $text | toYaml | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "berth.metadata" "berth" | nindent 2 }}
spec:
  selector: {{- include "berth.selector" "server" | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
  - {name: extender, port: 8888, targetPort: extender, protocol: TCP}
  {{- if ne $exposure "health" }}
  - {name: http, port: 8080, targetPort: http, protocol: TCP}
  {{- end }}
