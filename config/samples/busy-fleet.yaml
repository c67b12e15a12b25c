# Sets a kernel argument on racks that are never free, and kills no job. `make demo` rolls this out.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: kernel-arguments
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"

  # One rack is out at a time, and never under a training job.
  topologyKey: nvidia.com/gpu.clique
  interruptionBudget:
    count: 1
  podNonInterruptLabels:
    matchLabels:
      workload: training

  # Every busy rack is cordoned now, so that it takes no next job, and is patched when its job ends.
  busyNodes:
    queue: 100%

  returnToService:
    allocatable:
      - nvidia.com/gpu

  packages:
    tuning:
      image: ghcr.io/nvidia/skyhook-packages/tuning
      version: 1.1.4
      interrupt:
        type: reboot
      configMap:
        grub.conf: |
          numa_balancing=disable
      configInterrupts:
        grub.conf:
          type: reboot
