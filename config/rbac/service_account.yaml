apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodewright-controller-manager
  namespace: nodewright
