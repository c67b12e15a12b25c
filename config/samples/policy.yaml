# Canary nodes go one at a time. Beside them, the others go in batches of 1, 2, 4 and so on, up to a quarter of them.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: DeploymentPolicy
metadata:
  name: careful
spec:
  default:
    budget:
      percent: 25
    strategy:
      exponential:
        initialBatch: 1
        growthFactor: 2
        failureThreshold: 1
        safetyLimit: 100
  compartments:
    - name: canary
      selector:
        matchLabels:
          example.com/canary: "true"
      budget:
        count: 1
      strategy:
        fixed:
          failureThreshold: 1
          safetyLimit: 100
---
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: sysctls
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"
  deploymentPolicy: careful
  packages:
    sysctls:
      image: ghcr.io/nvidia/skyhook-packages/tuning
      version: 1.1.4
      configMap:
        sysctl.conf: |
          fs.inotify.max_user_instances=8192
