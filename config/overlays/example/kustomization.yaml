# Copy this folder, then set your namespace, prefix and images.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../default
namespace: gpu-ops
namePrefix: fleet-
images:
  - name: registry.invalid/nodewright/operator
    newName: registry.example.com/nodewright/operator
    newTag: v0.24.0
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: nodewright-controller-manager
        namespace: nodewright-operator-system
      spec:
        template:
          spec:
            containers:
              - name: manager
                env:
                  - name: AGENT_IMAGE
                    value: registry.example.com/nodewright/agent:v0.24.0
