apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption_budget.yaml
  - limit_range.yaml
  - metrics_service.yaml
