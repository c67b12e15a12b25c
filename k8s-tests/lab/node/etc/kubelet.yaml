apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Nothing outside the lab can reach its network.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# No name server answers there, but the kubelet warns of every pod without one.
clusterDNS: [10.96.0.10]
cgroupRoot: /@CGROUP@
# The rest keeps the kubelet from judging or tuning the machine that it shares.
evictionHard: {memory.available: "0%"}
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
