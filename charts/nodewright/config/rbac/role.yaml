# Generated from config/rbac/role.yaml by `make generate`. Do not edit.
# What the operator may do in its own namespace. The Helm chart takes its rules from this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodewright-manager-role
  namespace: nodewright
rules:
  # Package pods and their config.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # Lets OpenShift admit package pods. It means nothing elsewhere.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  # Work that the Go operator left running.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, delete]
  # The webhook's certificate. RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [webhook-cert]
    verbs: [get, list, watch, update]
