{{- $metrics := .Values.metrics }}
{{- $labels := include "nodewright.componentLabels" (list . "metrics") | fromYaml }}
{{- $reader := include "nodewright.objectName" (list . "metrics-reader") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nodewright.objectName" (list . "controller-manager-metrics-service") }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
    control-plane: controller-manager
    # What scrapers select. No override changes it.
    nodewright.nvidia.com/metrics: "true"
  {{- with .Values.metricsService.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.metricsService.type }}
  selector: {{- include "nodewright.selector" . | nindent 4 }}
  ports: {{- toYaml .Values.metricsService.ports | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $reader }}
  labels: {{- toYaml $labels | nindent 4 }}
rules: {{- include "nodewright.rules" (list . "metrics_reader_role.yaml") | nindent 2 }}
{{- if $metrics.addServiceAccountBinding }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "nodewright.objectName" (list . "metrics-reader-rolebinding") }}
  labels: {{- toYaml $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $reader }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $metrics.serviceAccountName }}
    namespace: {{ quote $metrics.serviceAccountNamespace }}
{{- end }}
{{- $scraper := include "nodewright.objectName" (list . "metrics-scraper") }}
{{- if and $metrics.serviceMonitor.enabled $metrics.serviceMonitor.ownToken }}
{{- $metadata := dict "name" $scraper "namespace" .Release.Namespace "labels" $labels }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- toYaml $metadata | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- omit $metadata "namespace" | toYaml | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $reader }}
subjects:
  - kind: ServiceAccount
    name: {{ $scraper }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
{{- range $file, $options := dict "service_monitor.yaml" $metrics.serviceMonitor "alerts.yaml" $metrics.prometheusRule }}
{{- if $options.enabled }}
{{- $object := include "nodewright.config" (list $ (print "prometheus/" $file)) | fromYaml }}
{{- if $options.ownToken }}
  {{- range $object.spec.endpoints }}
    {{- $_ := set (unset . "bearerTokenFile") "authorization" (dict "credentials" (dict "name" $scraper "key" "token")) }}
  {{- end }}
{{- end }}
---
apiVersion: {{ $object.apiVersion }}
kind: {{ $object.kind }}
metadata:
  name: {{ include "nodewright.objectName" (list $ (trimPrefix "nodewright-" $object.metadata.name)) }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge (dict) ($options.labels | default dict) $labels | toYaml | nindent 4 }}
spec: {{- toYaml $object.spec | nindent 2 }}
{{- end }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nodewright.objectName" (list . "dashboard") }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) ($metrics.dashboard.labels | default dict) $labels | toYaml | nindent 4 }}
data:
  nodewright.json: {{ include "nodewright.config" (list . "prometheus/dashboard.json") | toJson }}
{{- end }}
