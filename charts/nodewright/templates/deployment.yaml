{{- $controller := .Values.controllerManager }}
{{- $manager := $controller.manager }}
{{- $env := $manager.env }}
{{- $name := include "nodewright.manager" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodewright.componentLabels" (list . "manager") | nindent 4 }}
    control-plane: controller-manager
    app: {{ $name }}
  {{- with include "nodewright.ignoredValues" . }}
  annotations:
    # Argo CD and Flux do not show the chart's notes.
    nodewright.nvidia.com/ignored-values: {{ quote . }}
  {{- end }}
spec:
  replicas: {{ $controller.replicas }}
  {{- if or .Values.useHostNetwork (ne (toString $env.leaderElection) "true") }}
  # An old and a new pod can share neither a host's ports nor, without a lease, the work.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  {{- end }}
  selector:
    matchLabels: {{- include "nodewright.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodewright.selector" . | nindent 8 }}
        app: {{ $name }}
        nodewright.nvidia.com/metrics: "true"
      annotations:
        # How the pre-upgrade hook tells this operator from the Go one.
        nodewright.nvidia.com/implementation: rust
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: 10
      {{- include "nodewright.podSettings" . | nindent 6 }}
      {{- if .Values.useHostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with $controller.selectors }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  {{- include "nodewright.platform" . | nindent 18 }}
                  {{- with ($controller.nodeAffinity).matchExpressions }}
                  {{- toYaml . | nindent 18 }}
                  {{- end }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "nodewright.selector" . | nindent 20 }}
      containers:
        - name: manager
          {{- include "nodewright.containerSettings" . | nindent 10 }}
          env:
            {{- range $variable, $value := dict
              "AGENT_IMAGE" (include "nodewright.image" (list . $manager.agent))
              "AGENT_LOG_ROOT" $env.agentLogRoot
              "AGENT_PROTOCOL" $manager.agent.protocol
              "COPY_DIR_ROOT" $env.copyDirRoot
              "ENABLE_WEBHOOKS" .Values.webhook.enable
              "IMAGE_PULL_SECRET" .Values.imagePullSecret
              "JOB_BACKOFF_LIMIT" $env.jobBackoffLimit
              "JOB_STAGE_TIMEOUT" $env.jobStageTimeout
              "JOB_TTL_FAILED" $env.jobTtlFailed
              "JOB_TTL_SUCCEEDED" $env.jobTtlSucceeded
              "LEADER_ELECTION" $env.leaderElection
              "LEGACY_CLEANUP_DELAY" $env.legacyCleanupDelay
              "LOG_LEVEL" $env.logLevel
              "MAX_UNAVAILABLE" .Values.maxUnavailable
              "METRICS_PORT" $env.metricsPort
              "NAMESPACE" .Release.Namespace
              "PACKAGE_PRIORITY_CLASS" .Values.packagePriorityClassName
              "PROBE_PORT" $env.probePort
              "PROTECTED_PODS" .Values.protectedPods
              "PUBLISH_LEGACY_METRICS" $env.publishLegacyMetrics
              "REAPPLY_ON_REBOOT" $env.reapplyOnReboot
              "RUNTIME_REQUIRED_TAINT" $env.runtimeRequiredTaint
              "WEBHOOK_PORT" $env.webhookPort
              "WEBHOOK_SECRET_NAME" .Values.webhook.secretName
              "WEBHOOK_SERVICE_NAME" (include "nodewright.webhookService" .) }}
            {{- if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}
            - name: {{ $variable }}
              value: {{ quote $value }}
            {{- end }}
            {{- end }}
            {{- if (.Values.packagePolicy).enabled }}
            - name: PACKAGE_POLICY
              {{- /* The kubelet expands $(NAME) and $$ in a variable's value. */}}
              value: {{ toJson .Values.packagePolicy | replace "$" "\\u0024" | quote }}
            - name: SERVICE_ACCOUNTS
              value: {{ $name }}{{ if .Values.cleanup.enabled }},{{ include "nodewright.objectName" (list . "cleanup") }}{{ end }}
            {{- end }}
            {{- /* Empty means no holds, and unset the operator's own default. */}}
            {{- if kindIs "map" .Values.holdNodes }}
            {{- $holds := list }}
            {{- range .Values.holdNodes.annotations }}{{ $holds = append $holds (print "annotation:" .) }}{{ end }}
            {{- range .Values.holdNodes.labels }}{{ $holds = append $holds (print "label:" .) }}{{ end }}
            - name: HOLD_NODES
              value: {{ join "," $holds | quote }}
            {{- end }}
          ports:
            - name: https
              containerPort: {{ $env.metricsPort | default ":8443" | splitList ":" | last }}
            - name: probes
              containerPort: {{ $env.probePort | default ":8081" | splitList ":" | last }}
            - name: webhook-server
              containerPort: {{ $env.webhookPort | default ":9443" | splitList ":" | last }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 3
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- if $manager.resources }}
            {{- toYaml $manager.resources | nindent 12 }}
            {{- else }}
            {{- $kibPerNode := add 32 (mul 8 .Values.estimatedPackageCount) }}
            {{- $mib := add 64 (div (mul .Values.estimatedNodeCount $kibPerNode) 1024) }}
            requests:
              cpu: 100m
              memory: {{ $mib }}Mi
            limits:
              cpu: 1000m
              memory: {{ max 512 (mul 3 $mib) }}Mi
            {{- end }}
{{- $minAvailable := ($controller.podDisruptionBudget).minAvailable }}
{{- if and $minAvailable (ne (toString $minAvailable) "0") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "nodewright.objectName" (list . "controller-manager-pdb") }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodewright.labels" . | nindent 4 }}
spec:
  minAvailable: {{ $minAvailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app: {{ $name }}
{{- end }}
