apiVersion: v1
kind: Service
metadata:
  name: nodewright-controller-manager-metrics-service
  namespace: nodewright
  labels:
    app.kubernetes.io/component: metrics
    control-plane: controller-manager
    nodewright.nvidia.com/metrics: "true"
spec:
  selector:
    app.kubernetes.io/name: nodewright
    control-plane: controller-manager
  ports:
    - name: metrics
      port: 8443
      targetPort: https
