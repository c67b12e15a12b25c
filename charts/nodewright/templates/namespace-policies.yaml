{{- if .Values.networkPolicy.enabled }}
# Keeps admission, metrics and the API server reachable in a namespace that denies traffic by default.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "nodewright.objectName" (list . "controller-manager-allow-all") }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "nodewright.labels" . | nindent 4 }}
spec:
  podSelector:
    # The hooks' pods too.
    matchLabels: {{- omit (include "nodewright.selector" . | fromYaml) "control-plane" | toYaml | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress: [{}]
  egress: [{}]
{{- end }}
{{- with .Values.limitRange }}
---
apiVersion: v1
kind: LimitRange
metadata:
  name: {{ include "nodewright.objectName" (list $ "default-limits") }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "nodewright.labels" $ | nindent 4 }}
spec:
  limits:
    - type: Container
      {{- pick . "default" "defaultRequest" | toYaml | nindent 6 }}
{{- end }}
