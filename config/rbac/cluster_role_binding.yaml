apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodewright-manager-rolebinding
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodewright-manager-role
subjects:
  - kind: ServiceAccount
    name: nodewright-controller-manager
    namespace: nodewright
