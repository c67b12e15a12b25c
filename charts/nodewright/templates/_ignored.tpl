{{/* The values that this chart does not have, such as controllerManager.kubeRbacProxy, with ", " between them. */}}
{{- define "nodewright.ignoredValues" -}}
{{- $known := include "nodewright.config" (list . "default-values.yaml") | fromYaml }}
{{- include "nodewright.unknownKeys" (list "" (omit .Values "global") $known) | trimSuffix ", " }}
{{- end }}

{{/* (list prefix given known). A value whose default is an empty map takes any keys, and so do those listed here. */}}
{{- define "nodewright.unknownKeys" -}}
{{- $open := list
  "controllerManager.manager.containerSecurityContext"
  "limitRange.default"
  "limitRange.defaultRequest"
  "metrics.dashboard.labels" }}
{{- $known := last . }}
{{- range $key, $value := index . 1 }}
  {{- $path := print (first $) $key }}
  {{- $default := get $known $key }}
  {{- if not (hasKey $known $key) }}
    {{- print $path ", " }}
  {{- else if and (kindIs "map" $value) (kindIs "map" $default) $default (not (has $path $open)) }}
    {{- include "nodewright.unknownKeys" (list (print $path ".") $value $default) }}
  {{- end }}
{{- end }}
{{- end }}
