# Adds a kernel argument, which takes a reboot. One node at a time is cordoned, drained, rebooted and checked.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: kernel-arguments
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"
  interruptionBudget:
    count: 1
  drainConfig:
    timeout: 30m
  packages:
    tuning:
      image: ghcr.io/nvidia/skyhook-packages/tuning
      version: 1.1.4
      interrupt:
        type: reboot
      configMap:
        grub.conf: |
          numa_balancing=disable
      # Without this, a later edit of grub.conf would be written but not take effect.
      configInterrupts:
        grub.conf:
          type: reboot
