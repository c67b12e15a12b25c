# For the Prometheus Operator. Add this folder to an overlay's resources.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/part-of: nodewright
resources:
  - alerts.yaml
  - service_monitor.yaml
