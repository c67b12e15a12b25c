# Writes a file on every GPU node. Nothing is drained or rebooted.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: basic
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"
  packages:
    greeting:
      image: ghcr.io/nvidia/skyhook-packages/shellscript
      version: 1.1.1
      configMap:
        config.sh: |
          echo "Configured by NodeWright" > /etc/nodewright-greeting
        config_check.sh: |
          grep -q NodeWright /etc/nodewright-greeting
