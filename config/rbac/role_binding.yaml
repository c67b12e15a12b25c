apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodewright-manager-namespaced-rolebinding
  namespace: nodewright
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodewright-manager-role
subjects:
  - kind: ServiceAccount
    name: nodewright-controller-manager
    namespace: nodewright
