# Generated from config/webhook/manifests.yaml by `make generate`. Do not edit.
# The operator finds these by their label and fills in each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nodewright-mutating-webhook
  labels:
    nodewright.nvidia.com/webhook-config: "true"
webhooks:
  - name: mutate-nodewright.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /mutate-nodewright-nvidia-com-v1alpha1-nodewright
        port: 443
    rules:
      - apiGroups: [nodewright.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [nodewrights]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: mutate-deploymentpolicy.nodewright.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /mutate-nodewright-nvidia-com-v1alpha1-deploymentpolicy
        port: 443
    rules:
      - apiGroups: [nodewright.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [deploymentpolicies]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: mutate-skyhook.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /mutate-skyhook-nvidia-com-v1alpha1-skyhook
        port: 443
    rules:
      - apiGroups: [skyhook.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [skyhooks]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: mutate-deploymentpolicy.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /mutate-skyhook-nvidia-com-v1alpha1-deploymentpolicy
        port: 443
    rules:
      - apiGroups: [skyhook.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [deploymentpolicies]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nodewright-validating-webhook
  labels:
    nodewright.nvidia.com/webhook-config: "true"
webhooks:
  - name: validate-nodewright.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /validate-nodewright-nvidia-com-v1alpha1-nodewright
        port: 443
    rules:
      - apiGroups: [nodewright.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [nodewrights]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: validate-deploymentpolicy.nodewright.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /validate-nodewright-nvidia-com-v1alpha1-deploymentpolicy
        port: 443
    rules:
      - apiGroups: [nodewright.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [deploymentpolicies]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: validate-skyhook.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /validate-skyhook-nvidia-com-v1alpha1-skyhook
        port: 443
    rules:
      - apiGroups: [skyhook.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE]
        resources: [skyhooks]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  - name: validate-deploymentpolicy.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /validate-skyhook-nvidia-com-v1alpha1-deploymentpolicy
        port: 443
    rules:
      - apiGroups: [skyhook.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [deploymentpolicies]
        scope: "*"
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
  # Only warns that the NodeWright stays, so a delete goes through while the operator is down.
  - name: warn-skyhook-delete.nvidia.com
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: nodewright-webhook-service
        namespace: nodewright
        path: /validate-skyhook-nvidia-com-v1alpha1-skyhook
        port: 443
    rules:
      - apiGroups: [skyhook.nvidia.com]
        apiVersions: [v1alpha1]
        operations: [DELETE]
        resources: [skyhooks]
        scope: "*"
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
