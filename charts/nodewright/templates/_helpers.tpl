{{- define "nodewright.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* (list $ suffix) -> <fullname>-<suffix>. A long fullname is cut, never the suffix, so names stay distinct. */}}
{{- define "nodewright.objectName" -}}
{{- $root := first . }}
{{- $fullname := $root.Values.fullnameOverride | default (include "nodewright.name" $root) }}
{{- printf "%s-%s" ($fullname | trunc (sub 62 (len (last .)) | int) | trimSuffix "-") (last .) }}
{{- end }}

{{- define "nodewright.manager" -}}
{{ include "nodewright.objectName" (list . "controller-manager") }}
{{- end }}

{{- define "nodewright.webhookService" -}}
{{ .Values.webhook.serviceName | default (include "nodewright.objectName" (list . "webhook-service")) }}
{{- end }}

{{/* Immutable on the Deployment, and the same as in the Go operator's chart. */}}
{{- define "nodewright.selector" -}}
control-plane: controller-manager
app.kubernetes.io/name: {{ include "nodewright.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodewright.labels" -}}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
app.kubernetes.io/name: {{ include "nodewright.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* (list $ component) */}}
{{- define "nodewright.componentLabels" -}}
{{ include "nodewright.labels" (first .) }}
app.kubernetes.io/component: {{ last . }}
app.kubernetes.io/created-by: {{ include "nodewright.name" (first .) | quote }}
app.kubernetes.io/part-of: {{ include "nodewright.name" (first .) | quote }}
{{- end }}

{{/* (list $ image) -> repository[:tag][@digest] */}}
{{- define "nodewright.image" -}}
{{- $image := last . }}
{{- $tag := $image.tag | default (empty $image.digest | ternary (first .).Chart.AppVersion "") }}
{{- $image.repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* (list $ path) -> the chart's generated copy of a file in the repository's config folder. */}}
{{- define "nodewright.config" -}}
{{ (first .).Files.Get (print "config/" (last .)) | required (printf "config/%s is missing: run `make generate`" (last .)) }}
{{- end }}

{{/* (list $ file) -> the rules of a role in config/rbac, naming this release's objects. */}}
{{- define "nodewright.rules" -}}
{{- $root := first . }}
{{- $names := dict
  "nodewright-validating-webhook" (include "nodewright.objectName" (list $root "validating-webhook"))
  "nodewright-mutating-webhook" (include "nodewright.objectName" (list $root "mutating-webhook"))
  "webhook-cert" $root.Values.webhook.secretName }}
{{- $rules := (include "nodewright.config" (list $root (print "rbac/" (last .))) | fromYaml).rules }}
{{- range $rule := $rules }}
  {{- if $rule.resourceNames }}
    {{- $renamed := list }}
    {{- range $rule.resourceNames }}{{ $renamed = append $renamed (get $names . | default .) }}{{ end }}
    {{- $_ := set $rule "resourceNames" $renamed }}
  {{- end }}
{{- end }}
{{- toYaml $rules }}
{{- end }}

{{/* Only the operator lifts its own cordons and taints, so they must never leave it without a node to run on. */}}
{{- define "nodewright.tolerations" -}}
{{- $controller := .Values.controllerManager }}
{{- $taint := $controller.manager.env.runtimeRequiredTaint | default "nodewright.nvidia.com" }}
{{- $keys := list (regexFind "^[^=:]+" $taint) "skyhook.nvidia.com" }}
{{- if ne (toString $controller.tolerateCordon) "false" }}
  {{- $keys = append $keys "node.kubernetes.io/unschedulable" }}
{{- end }}
{{- $tolerations := $controller.tolerations | default list }}
{{- range $keys }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end }}
{{- toYaml (uniq $tolerations) }}
{{- end }}

{{/* The nodes that can run the operator's image. */}}
{{- define "nodewright.platform" -}}
- key: kubernetes.io/arch
  operator: In
  values: {{ .Values.controllerManager.manager.image.architectures | default (list "amd64" "arm64") | toJson }}
- key: kubernetes.io/os
  operator: In
  values: [linux]
{{- end }}

{{/* What the operator's pods and the hooks' pods have in common. */}}
{{- define "nodewright.podSettings" -}}
securityContext:
  # The user is the image's, or on OpenShift the namespace's.
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# A Service called metrics or webhook would otherwise set METRICS_PORT or WEBHOOK_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
volumes:
  - name: kube-api-access
    projected:
      sources:
        - serviceAccountToken:
            path: token
            expirationSeconds: 3607
        - configMap:
            name: kube-root-ca.crt
            items:
              - key: ca.crt
                path: ca.crt
        - downwardAPI:
            items:
              - path: namespace
                fieldRef:
                  fieldPath: metadata.namespace
tolerations: {{- include "nodewright.tolerations" . | nindent 2 }}
{{- with .Values.controllerManager.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecret }}
imagePullSecrets:
  - name: {{ quote . }}
{{- end }}
{{- end }}

{{- define "nodewright.containerSettings" -}}
{{- $manager := .Values.controllerManager.manager -}}
image: {{ include "nodewright.image" (list . $manager.image) | quote }}
imagePullPolicy: {{ $manager.image.pullPolicy }}
command: [/manager]
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml $manager.containerSecurityContext | nindent 2 }}
volumeMounts:
  - name: kube-api-access
    mountPath: /var/run/secrets/kubernetes.io/serviceaccount
    readOnly: true
{{- end }}
