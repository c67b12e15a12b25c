# The deprecated kind. The operator keeps a NodeWright of the same name, rolls that out, and copies its status back.
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata:
  name: legacy
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"
  packages:
    hello:
      image: ghcr.io/nvidia/skyhook-packages/shellscript
      version: 1.1.1
      configMap:
        apply.sh: |
          echo "Hello from a Skyhook"
