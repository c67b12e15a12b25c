{{- $controller := .Values.controllerManager }}
{{- $manager := $controller.manager }}

{{- if regexMatch "(?i)(^|/)nvidia/(nodewright|skyhook)/operator$" $manager.image.repository }}
  {{- fail (printf "controllerManager.manager.image.repository is %s, the Go operator, which this chart cannot run. Set the repository to the image that `make images` built, and remove the old tag and digest. If --reuse-values carried them over, use --reset-then-reuse-values" $manager.image.repository) }}
{{- end }}

{{- /* --reuse-values replaces this chart's defaults with the old chart's. */}}
{{- if not (hasKey .Values.metrics "serviceMonitor") }}
  {{- fail "these values hold the defaults of the Go operator's chart, among them its image digests and an uninstall that deletes every NodeWright. Use --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}

{{- range $image := list "image" "agent" }}
  {{- $_ := required (printf "controllerManager.manager.%s.repository is required: only a release's chart knows its images, and `make push` builds and pushes your own" $image) (get $manager $image).repository }}
{{- end }}

{{- if regexMatch "(?i)(^|/)nvidia/(nodewright|skyhook)/agent$" $manager.agent.repository }}
  {{- if eq $manager.agent.protocol "v2" }}
    {{- fail "controllerManager.manager.agent.protocol is v2, but the repository is NVIDIA's agent, which speaks only v1" }}
  {{- end }}
  {{- if not (or $manager.agent.tag $manager.agent.digest) }}
    {{- fail "controllerManager.manager.agent needs a tag or a digest: NVIDIA's agent does not share this chart's version" }}
  {{- end }}
{{- end }}

{{- if eq .Release.Namespace "default" }}
  {{- fail "do not install into the namespace default: whoever can create pods in the operator's namespace is root on every node. Use --namespace nodewright --create-namespace" }}
{{- end }}

{{- if and $controller.selectors ($controller.nodeAffinity).matchExpressions }}
  {{- fail "set either controllerManager.selectors or controllerManager.nodeAffinity.matchExpressions, not both" }}
{{- end }}

{{- with ($controller.podDisruptionBudget).minAvailable }}
  {{- if and (not (hasSuffix "%" (toString .))) (gt (int .) 0) (ge (int .) (int $controller.replicas)) }}
    {{- fail "controllerManager.podDisruptionBudget.minAvailable must be less than controllerManager.replicas, or the operator's node can never be drained. 0 turns the budget off" }}
  {{- end }}
{{- end }}

{{- if and (gt (int $controller.replicas) 1) (ne (toString $manager.env.leaderElection) "true") }}
  {{- fail "more than one replica needs controllerManager.manager.env.leaderElection, or each would spend the whole interruption budget" }}
{{- end }}

{{- /* The operator checks these too, but by then the upgrade has begun. */}}
{{- if (.Values.packagePolicy).enabled }}
  {{- if not .Values.webhook.enable }}
    {{- fail "packagePolicy needs webhook.enable: the operator's webhook enforces it" }}
  {{- end }}
  {{- range $index, $entry := .Values.packagePolicy.deny }}
    {{- if not (or .registries .images .versions .shas) }}
      {{- fail (printf "packagePolicy.deny[%d]: set registries, images, versions or shas" $index) }}
    {{- end }}
  {{- end }}
  {{- range $name, $rule := .Values.packagePolicy.allow }}
    {{- $path := print "packagePolicy.allow." $name }}
    {{- if not (or .registries .images) }}
      {{- fail (print $path ": set registries or images") }}
    {{- else if not (or .anyone .subjects .rbac) }}
      {{- fail (print $path ": it is granted to nobody: set anyone, subjects or rbac") }}
    {{- else if and .anyone (or .subjects .rbac) }}
      {{- fail (print $path ": anyone cannot be combined with subjects or rbac") }}
    {{- end }}
    {{- range .subjects }}
      {{- if eq (eq .kind "ServiceAccount") (empty .namespace) }}
        {{- fail (print $path ": a ServiceAccount needs a namespace, and a User or Group has none") }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
