# Generated from config/prometheus/service_monitor.yaml by `make generate`. Do not edit.
# The Helm chart takes its spec from this file.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nodewright-controller-manager-metrics-monitor
  namespace: nodewright
spec:
  selector:
    matchLabels:
      nodewright.nvidia.com/metrics: "true"
  endpoints:
    - port: metrics
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # Each pod signs its own certificate.
        insecureSkipVerify: true
