apiVersion: v1
kind: Service
metadata:
  name: nodewright-webhook-service
  namespace: nodewright
  labels:
    app.kubernetes.io/component: webhook
spec:
  selector:
    app.kubernetes.io/name: nodewright
    control-plane: controller-manager
  ports:
    - name: webhook
      port: 443
      targetPort: webhook-server
