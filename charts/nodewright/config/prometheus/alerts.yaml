# Generated from config/prometheus/alerts.yaml by `make generate`. Do not edit.
# The Helm chart takes its spec from this file. The spec is also a valid rule file for a plain Prometheus.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodewright-alerts
  namespace: nodewright
spec:
  groups:
    - name: nodewright
      rules:
        - alert: NodeWrightNoLeader
          expr: absent(nodewright_leader == 1)
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: No NodeWright operator is leading
            description: Rollouts stand still and cordoned nodes stay cordoned. Check the operator's pods and its scrape.
        - alert: NodeWrightNodesErroring
          expr: max by (nodewright_name) (nodewright_node_status_count{status="erroring"}) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} fails on {{ $value }} nodes"
            description: "For the cause, run: kubectl describe nodewright {{ $labels.nodewright_name }}"
        - alert: NodeWrightRolloutStopped
          expr: max by (nodewright_name, compartment_name) (nodewright_rollout_should_stop) == 1
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has stopped in compartment {{ $labels.compartment_name }}"
            description: >-
              Too many batches failed. Fix the cause, then run:
              kubectl nodewright retry {{ $labels.nodewright_name }}
        - alert: NodeWrightRolloutStalled
          expr: >-
            max by (nodewright_name) (nodewright_node_status_count{status="in_progress"}) > 0
            and max by (nodewright_name) (changes(nodewright_node_status_count{status="complete"}[3h])) == 0
          for: 3h
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has had nodes in progress for hours, and none has finished"
            description: "For what they wait on, run: kubectl describe nodewright {{ $labels.nodewright_name }}"
        - alert: NodeWrightDrainRefused
          expr: sum(rate(nodewright_evictions_total{result="refused"}[10m])) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: PodDisruptionBudgets have refused evictions for an hour
            description: A cordoned node may be idle. The NodeWright's conditions name the pod.
        - alert: NodeWrightApiErrors
          expr: >-
            sum(rate(nodewright_api_requests_total{code=~"401|403|5..|none"}[10m]))
            / sum(rate(nodewright_api_requests_total[10m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: More than a tenth of the operator's API requests fail
            description: Check the operator's log, its RBAC and the API server.
        - alert: NodeWrightCertificateExpiring
          expr: min(nodewright_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 1h
          labels:
            severity: critical
          annotations:
            summary: The webhook's certificate expires within a week and was not renewed
            description: Once it has expired, no NodeWright can be changed. Check the operator's log.
