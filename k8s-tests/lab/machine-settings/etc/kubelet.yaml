apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Nothing outside the lab can reach its network.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
# No name server answers there, but the kubelet warns of every pod without one.
clusterDNS: [10.96.0.10]
resolvConf: ""
cgroupDriver: systemd
makeIPTablesUtilChains: false
