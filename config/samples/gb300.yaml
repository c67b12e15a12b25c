# Kernel tuning for a GB300 NVL72 cluster, where each rack of 18 nodes is one NVLink domain.
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata:
  name: gb300-tuning
spec:
  nodeSelectors:
    matchLabels:
      nvidia.com/gpu.present: "true"
  additionalTolerations:
    - key: nvidia.com/gpu
      operator: Exists

  # A rack is taken out and returned as a whole, and the budget counts racks.
  topologyKey: nvidia.com/gpu.clique
  interruptionBudget:
    count: 1

  # A rack waits until no node in it runs a training pod.
  podNonInterruptLabels:
    matchLabels:
      workload: training
  drainConfig:
    timeout: 30m

  # A node that comes back with a GPU missing stays cordoned, and the next rack does not start.
  returnToService:
    allocatable:
      - nvidia.com/gpu
    timeout: 20m

  # To start drains only on Saturday nights:
  # maintenanceWindows:
  #   - schedule: "0 22 * * SAT"
  #     duration: 6h
  #     timeZone: America/Los_Angeles

  packages:
    tuning:
      image: ghcr.io/nvidia/skyhook-packages/tuning
      version: 1.1.4
      interrupt:
        type: reboot
      configMap:
        grub.conf: |
          init_on_alloc=0
          numa_balancing=disable
          iommu.passthrough=1
        sysctl.conf: |
          vm.max_map_count=262144
      configInterrupts:
        grub.conf:
          type: reboot
