{{- if eq .Values.mode "second-scheduler" }}
{{- /* Without a suffix such as -eks-4096722, which no stock image has. */}}
{{- $given := .Capabilities.KubeVersion.Version }}
{{- $version := regexFind "^[0-9]+\\.[0-9]+\\.[0-9]+" (trimPrefix "v" $given) | default (print (regexFind "[0-9]+\\.[0-9]+" $given) ".0") }}
{{- $image := .Values.scheduler.image }}
{{- include "berth.deployment" (list . "berth-scheduler" "scheduler") }}
      containers:
      - name: kube-scheduler
        image: {{ printf "%s:%s" $image.repository ($image.tag | default (print "v" $version)) | quote }}
        imagePullPolicy: {{ $image.pullPolicy }}
        command: [kube-scheduler]
        args:
        - --config=/etc/berth/scheduler/config$(CONFIG_SUFFIX).yaml
        - --secure-port=10259
        - --leader-elect=true
        - --leader-elect-resource-namespace=berth-system
        - --leader-elect-resource-name=berth-scheduler
        # Its port serves only probes, so it needs no right to read kube-system.
        - --authentication-skip-lookup=true
        {{- range .Values.scheduler.extraArgs }}
        - {{ . | quote }}
        {{- end }}
        # Berth sets this annotation, so that a pod keeps its own file while another is rolled out.
        env:
        - name: CONFIG_SUFFIX
          valueFrom:
            fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['berth.dev/config-suffix']"}
        # Berth reports from this why kube-scheduler has rejected a file.
        terminationMessagePolicy: FallbackToLogsOnError
        ports:
        - {name: https, containerPort: 10259, protocol: TCP}
        livenessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          initialDelaySeconds: 10
          timeoutSeconds: 15
          failureThreshold: 8
        readinessProbe:
          httpGet: {path: /healthz, port: https, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 15
        {{- with .Values.scheduler.resources }}
        resources: {{- toYaml . | nindent 10 }}
        {{- end }}
        securityContext: {{- include "berth.restricted" . | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /etc/berth/scheduler, readOnly: true}
        - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
      # Berth writes both, and the pod starts once it has.
      volumes:
      - {name: config, configMap: {name: berth-scheduler}}
      - {name: tls, secret: {secretName: berth-scheduler-tls}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" "berth-scheduler" | nindent 2 }}
{{- $account := list (dict "kind" "ServiceAccount" "namespace" "berth-system" "name" "berth-scheduler") }}
{{- /* The cluster's own roles, which always suit its version of kube-scheduler. */}}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "berth.clusterMetadata" (print "berth-" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: {{- toYaml $account | nindent 0 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" "berth-scheduler" | nindent 2 }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-scheduler], verbs: [get, update]}
{{- include "berth.binding" (list "Role" "berth-scheduler" $account) }}
{{- end }}
