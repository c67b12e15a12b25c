# Part of the Deployment's selector. Default: nodewright.
nameOverride: ""
# The start of every object's name. Default: nameOverride, else nodewright.
fullnameOverride: ""

# One ceiling on unavailable nodes across all NodeWrights: a count or a percentage, such as 4 or "5%". Empty: none.
maxUnavailable: ""

# Other operators' claims, each as key or key=value. A node that carries one is not started on, interrupted or
# uncordoned. A list that you set replaces the one here.
holdNodes:
  # NVSentinel has quarantined the node.
  annotations: [quarantineHealthEvent]
  # gpu-operator is upgrading its driver.
  labels:
    - nvidia.com/gpu-driver-upgrade-state=cordon-required
    - nvidia.com/gpu-driver-upgrade-state=wait-for-jobs-required
    - nvidia.com/gpu-driver-upgrade-state=pod-deletion-required
    - nvidia.com/gpu-driver-upgrade-state=drain-required
    - nvidia.com/gpu-driver-upgrade-state=node-maintenance-required
    - nvidia.com/gpu-driver-upgrade-state=post-maintenance-required
    - nvidia.com/gpu-driver-upgrade-state=pod-restart-required
    - nvidia.com/gpu-driver-upgrade-state=validation-required
    - nvidia.com/gpu-driver-upgrade-state=uncordon-required

# A label selector, as kubectl takes it, for pods that every NodeWright waits for and does not evict. Empty: none.
protectedPods: ""

# A PriorityClass for package pods, so that a job cannot preempt one in the middle of a step.
packagePriorityClassName: ""

# Limits which packages a writer of NodeWrights may run. See docs/package-policy.md.
packagePolicy:
  enabled: false
  # Deny, Warn or Audit.
  mode: Deny
  # Entries of registries, images, versions and shas that nobody may run.
  deny: []
  # Rules by name. With one or more, a package needs a rule that covers it and is granted to the writer.
  allow: {}

controllerManager:
  replicas: 2
  podDisruptionBudget:
    # 0: no PodDisruptionBudget.
    minAvailable: 1
  priorityClassName: ""
  # For the operator and the hook Jobs, which always tolerate the runtime-required taint.
  tolerations: []
  # Lets them run on a cordoned node, which may be the only one left. Without it the operator needs a node that it
  # does not drain.
  tolerateCordon: true
  # Set either selectors (a nodeSelector) or nodeAffinity.matchExpressions.
  selectors: {}
  nodeAffinity:
    matchExpressions: []
  serviceAccount:
    annotations: {}
  manager:
    # Both repositories are required. A release's chart has them; from Git, name those that `make push` pushed.
    # With neither tag nor digest, the tag is the chart's appVersion.
    image:
      repository: ""
      tag: ""
      digest: ""
      pullPolicy: IfNotPresent
      # What the image was built for. The operator and its hooks are scheduled only there.
      architectures: [amd64, arm64]
    agent:
      repository: ""
      tag: ""
      digest: ""
      # v2 for this project's agent, v1 for NVIDIA's. Empty: v1 if the repository is NVIDIA's, else v2.
      protocol: ""
    env:
      copyDirRoot: /var/lib/skyhook
      agentLogRoot: /var/log/skyhook
      reapplyOnReboot: "false"
      runtimeRequiredTaint: nodewright.nvidia.com=runtime-required:NoSchedule
      jobTtlSucceeded: 1h
      jobTtlFailed: 24h
      jobStageTimeout: 1h
      jobBackoffLimit: 3
      legacyCleanupDelay: 24h
      publishLegacyMetrics: "true"
      leaderElection: "true"
      logLevel: info
      metricsPort: ":8443"
      probePort: ":8081"
      webhookPort: ":9443"
    # Replaces the sizing by estimatedNodeCount and estimatedPackageCount.
    resources: {}
    containerSecurityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]

# These size the operator's memory.
estimatedNodeCount: 1
estimatedPackageCount: 1

# A Secret in the release's namespace, for the operator's image and for package pods.
imagePullSecret: ""
useHostNetwork: false

# Lets all traffic reach the operator's pods. Turn it off to write a narrower policy of your own.
networkPolicy:
  enabled: true

webhook:
  enable: true
  # Default: <fullname>-webhook-service.
  serviceName: ""
  secretName: webhook-cert
webhookService:
  type: ClusterIP
  ports:
    - name: webhook
      port: 443
      protocol: TCP
      targetPort: webhook-server

metricsService:
  type: ClusterIP
  annotations: {}
  ports:
    - name: metrics
      port: 8443
      protocol: TCP
      targetPort: https
metrics:
  # Lets this ServiceAccount read /metrics.
  addServiceAccountBinding: false
  serviceAccountName: prometheus
  serviceAccountNamespace: monitoring
  # These two need the Prometheus Operator. Use labels to match its selectors.
  serviceMonitor:
    enabled: false
    labels: {}
    # Scrapes with a token of its own, for a Prometheus that may not read its token file, as on OpenShift.
    ownToken: false
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# ClusterRoles to bind to users. An editor is root on every node.
rbac:
  createSkyhookViewerRole: false
  createSkyhookEditorRole: false
  createNodeWrightViewerRole: false
  createNodeWrightEditorRole: false

# For containers in the namespace that set no resources, package pods among them. false or null: no LimitRange.
limitRange:
  default:
    cpu: 500m
    memory: 512Mi
  defaultRequest:
    cpu: 250m
    memory: 256Mi

# The pre-upgrade hook, which stops a Go operator.
selectorMigration:
  enabled: true
  jobTimeoutSeconds: 120

# The pre-delete hook.
cleanup:
  # Makes `helm uninstall` delete every NodeWright, Skyhook and DeploymentPolicy. That runs the packages' uninstall
  # stages, which can reboot the fleet.
  enabled: false
  jobTimeoutSeconds: 120
