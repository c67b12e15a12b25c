{{- if .Values.webhook.enable }}
{{- $service := dict
  "name" (include "nodewright.webhookService" .)
  "namespace" .Release.Namespace
  "port" (first .Values.webhookService.ports).port -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $service.name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodewright.componentLabels" (list . "webhook") | nindent 4 }}
spec:
  type: {{ .Values.webhookService.type }}
  selector: {{- include "nodewright.selector" . | nindent 4 }}
  ports: {{- toYaml .Values.webhookService.ports | nindent 4 }}
{{- range include "nodewright.config" (list . "webhook/manifests.yaml") | splitList "\n---" }}
{{- $configuration := fromYaml . }}
{{- range $configuration.webhooks }}
  {{- $_ := mergeOverwrite .clientConfig.service $service }}
  {{- /* Deleting a NodeWright removes its packages. Without a policy it need not wait for the operator. */}}
  {{- if and ($.Values.packagePolicy).enabled (eq .name "validate-nodewright.nvidia.com") }}
    {{- range .rules }}{{ $_ := set . "operations" (append .operations "DELETE") }}{{ end }}
  {{- end }}
{{- end }}
---
apiVersion: {{ $configuration.apiVersion }}
kind: {{ $configuration.kind }}
metadata:
  name: {{ include "nodewright.objectName" (list $ (trimPrefix "nodewright-" $configuration.metadata.name)) }}
  labels: {{- include "nodewright.componentLabels" (list $ "webhook") | nindent 4 }}
    {{- toYaml $configuration.metadata.labels | nindent 4 }}
webhooks: {{- toYaml $configuration.webhooks | nindent 2 }}
{{- end }}
{{- end }}
