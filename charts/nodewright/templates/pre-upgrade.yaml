{{- define "nodewright.preUpgradeRules" -}}
# The Go operator's Deployment may have any name.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}

{{- if .Values.selectorMigration.enabled }}
{{- include "nodewright.hook" (dict
  "root" .
  "hook" "pre-upgrade"
  "events" "pre-upgrade,pre-rollback"
  "suffix" "selector-migration"
  "timeout" .Values.selectorMigration.jobTimeoutSeconds
  "args" (list (print "--release=" .Release.Name) (print "--app-name=" (include "nodewright.name" .)))
  "rules" (include "nodewright.preUpgradeRules" .)) }}
{{- end }}
