apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodewright-controller-manager-pdb
  namespace: nodewright
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodewright
      control-plane: controller-manager
