# Generated from config/rbac/cluster_role.yaml by `make generate`. Do not edit.
# What the operator may do across the cluster. The Helm chart takes its rules from this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodewright-manager-role
rules:
  # Progress, cordons and taints are recorded on the Node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Drains, and the annotation that gives a protected pod notice of one.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Read only while a NodeWright has `returnToService.devices`.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  # Created only as twins of legacy objects.
  - apiGroups: [nodewright.nvidia.com]
    resources: [nodewrights, deploymentpolicies]
    verbs: [get, list, watch, create, patch, update]
  - apiGroups: [nodewright.nvidia.com]
    resources: [nodewrights/status]
    verbs: [patch]
  - apiGroups: [nodewright.nvidia.com]
    resources: [nodewrights/finalizers]
    verbs: [update]
  # The legacy mirror.
  - apiGroups: [skyhook.nvidia.com]
    resources: [skyhooks]
    verbs: [get, list, watch, patch]
  - apiGroups: [skyhook.nvidia.com]
    resources: [skyhooks/status]
    verbs: [patch]
  - apiGroups: [skyhook.nvidia.com]
    resources: [deploymentpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [skyhooks.skyhook.nvidia.com, deploymentpolicies.skyhook.nvidia.com]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Webhook configurations are found by label, and only our own may be written.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [nodewright-validating-webhook]
    verbs: [get, patch, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [nodewright-mutating-webhook]
    verbs: [get, patch, update]
  # Who may read /metrics, or use a rule of the package policy.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
