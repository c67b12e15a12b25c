# Everything but the CRDs and the namespace. The label lets a removal leave those two alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/part-of: nodewright
resources:
  - ../manager
  - ../rbac
  - ../webhook
