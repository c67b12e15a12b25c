# Generated from config/rbac/leader_election_role.yaml by `make generate`. Do not edit.
# The Helm chart takes its rules from this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodewright-leader-election-role
  namespace: nodewright
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [3c22c1ae.nvidia.com]
    verbs: [get, update]
