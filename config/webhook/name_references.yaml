# Lets an overlay's namePrefix reach the places where kustomize does not expect a name.
nameReference:
  - kind: Service
    version: v1
    fieldSpecs:
      - kind: Deployment
        path: spec/template/spec/containers/env/value
  - kind: ValidatingWebhookConfiguration
    group: admissionregistration.k8s.io
    fieldSpecs:
      - kind: ClusterRole
        path: rules/resourceNames
  - kind: MutatingWebhookConfiguration
    group: admissionregistration.k8s.io
    fieldSpecs:
      - kind: ClusterRole
        path: rules/resourceNames
