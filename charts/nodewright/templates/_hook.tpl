{{/*
A Job that runs the operator's subcommand of the same name as the hook, with rights that last only while it runs.
Takes: root, hook, suffix, timeout, args, rules, and optionally clusterRules and events.
*/}}
{{- define "nodewright.hook" -}}
{{- $root := .root }}
{{- $name := include "nodewright.objectName" (list $root .suffix) }}
{{- $namespace := $root.Release.Namespace }}
{{- $labels := include "nodewright.componentLabels" (list $root "hook") | fromYaml }}
{{- $annotations := dict
  "helm.sh/hook" (.events | default .hook)
  "helm.sh/hook-weight" "-10"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $clusterMetadata := dict "name" $name "labels" $labels "annotations" $annotations }}
{{- $metadata := merge (dict "namespace" $namespace) $clusterMetadata }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
{{- range $kind, $rules := dict "Role" .rules "ClusterRole" .clusterRules }}
{{- if $rules }}
{{- $scoped := eq $kind "Role" | ternary $metadata $clusterMetadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $scoped | nindent 2 }}
rules: {{- $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $scoped | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ quote $namespace }}
{{- end }}
{{- end }}
{{- $jobAnnotations := dict "helm.sh/hook-weight" "-5" "helm.sh/hook-output-log-policy" "hook-failed" }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- merge (dict "annotations" $jobAnnotations) $metadata | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  # Later than the command's own timeout, which says what it was waiting for.
  activeDeadlineSeconds: {{ add .timeout 60 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: {{- include "nodewright.platform" $root | nindent 18 }}
      {{- include "nodewright.podSettings" $root | nindent 6 }}
      containers:
        - name: {{ .hook }}
          {{- include "nodewright.containerSettings" $root | nindent 10 }}
          args:
            - {{ .hook }}
            - --namespace={{ $namespace }}
            - --deployment={{ include "nodewright.manager" $root }}
            - --timeout-seconds={{ int .timeout }}
            {{- toYaml .args | nindent 12 }}
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
            limits:
              cpu: 500m
              memory: 256Mi
{{- end }}
