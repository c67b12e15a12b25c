# For a Prometheus that runs in the cluster without the Prometheus Operator. Its ServiceAccount needs the ClusterRole
# <name>-metrics-reader. The pods are found by label, whatever the release is called.
scrape_configs:
  - job_name: nodewright
    scheme: https
    authorization:
      credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    tls_config:
      # Each pod signs its own certificate.
      insecure_skip_verify: true
    kubernetes_sd_configs:
      - role: pod
        # Prometheus sends its token to every target, so look only where the operator runs. Add your namespace.
        namespaces:
          names: [nodewright, nodewright-operator-system, skyhook]
    relabel_configs:
      - action: keep
        source_labels:
          - __meta_kubernetes_pod_label_nodewright_nvidia_com_metrics
          - __meta_kubernetes_pod_container_port_name
          - __meta_kubernetes_pod_phase
        regex: true;https;Running
      - source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
