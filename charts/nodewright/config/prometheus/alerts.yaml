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
            description: >-
              A node that fails or goes down keeps its slot and its cordon.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightRolloutStopped
          expr: >-
            max by (nodewright_name) (nodewright_rollout_should_stop) == 1
            or max by (nodewright_name) (nodewright_nodes_held{cause="Stopped"})
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has stopped after too many failures"
            description: >-
              It goes on after a corrected spec, or kubectl nodewright retry.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightNodesLost
          expr: >-
            max by (nodewright_name) (nodewright_status{status="erroring"}) == 1
            unless max by (nodewright_name) (nodewright_node_status_count{status="erroring"}) > 0
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has failed on nodes that are gone"
            description: >-
              Their Nodes were deleted under the change, which may have killed them.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        # A person chose the first three causes that are left out, and the others have the alerts above.
        - alert: NodeWrightNeedsAPerson
          expr: >-
            max by (nodewright_name, cause) (
            nodewright_nodes_held{ended_by="Person", cause!~"Paused|Disabled|Ignored|Failed|Casualty|Stopped"})
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} waits for a person on {{ $value }} nodes: {{ $labels.cause }}"
            description: >-
              This wait does not end by itself.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightCannotStart
          expr: >-
            max by (nodewright_name, cause) (
            nodewright_nodes_held{cause=~"CannotPull|CannotRun|ConfigMapMissing|ProtectedPodsUnknown|DevicesUnknown|NotTakenUp"})
          for: 20m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} cannot start its pods on {{ $value }} nodes: {{ $labels.cause }}"
            description: >-
              An image, a quota, a full node or an admission policy is in the way.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        # These waits are routine while some rollout is at work.
        - alert: NodeWrightNodesUnavailable
          expr: >-
            max by (nodewright_name, cause) (nodewright_nodes_held{cause=~"Taint|Claimed|Inherited"})
            unless on (nodewright_name) (nodewright_node_status_count{status="in_progress"} > 0
            or nodewright_nodes_held{cause=~"EarlierNodeWright|KubeletSilent|Casualty|Paused|Disabled"})
            or max by (nodewright_name, cause) (nodewright_nodes_held{ended_by="Others", cause=~"MaxUnavailable|ControlPlane"})
            unless on () sum(nodewright_nodes_cordoned) > 0
          for: 25m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} stands still for nodes that others hold: {{ $labels.cause }}"
            description: >-
              They are tainted, cordoned, down or claimed by another operator.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightCordonsIdle
          expr: max by (nodewright_name) (nodewright_longest_cordon_state_seconds{state="idle"}) > 20 * 60
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has kept a node cordoned and unused for {{ $value | humanizeDuration }}"
            description: >-
              A pause, a blocked drain, an unfit node or a rack-mate holds it.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        # Nothing is broken, so it should page nobody. A cordoned node that still runs its own job raises nothing.
        - alert: NodeWrightJobHoldsDomain
          expr: max by (nodewright_name) (nodewright_longest_cordon_state_seconds{state="reserved"}) > 20 * 60
          for: 5m
          labels:
            severity: info
          annotations:
            summary: "{{ $labels.nodewright_name }} has kept nodes unused for {{ $value | humanizeDuration }}, for a job in their domain"
            description: >-
              It goes on when the job ends, or at busyNodes.evictAfter.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightInterruptOverdue
          expr: max by (nodewright_name) (nodewright_oldest_interrupt_age_seconds) > 25 * 60
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has waited {{ $value | humanizeDuration }} for a node to come back"
            description: >-
              Look at the host's console.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightRolloutStalled
          expr: >-
            max by (nodewright_name) (nodewright_node_status_count{status="in_progress"}) > 0
            and max by (nodewright_name) (changes(nodewright_node_status_count{status="complete"}[3h])) == 0
            unless on (nodewright_name) nodewright_nodes_held{cause=~"ProtectedPod|Soaking"}
          for: 3h
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} has had nodes in progress for hours, and none has finished"
            description: >-
              A step may hang.
              Run: kubectl nodewright status {{ $labels.nodewright_name }}, then kubectl nodewright why NODE
        - alert: NodeWrightDrift
          expr: max by (nodewright_name) (nodewright_nodes_drifted) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.nodewright_name }} is no longer in effect on {{ $value }} nodes"
            description: "For what the checks say, run: kubectl nodewright status {{ $labels.nodewright_name }}"
        - alert: NodeWrightDrainRefused
          expr: sum(rate(nodewright_evictions_total{result="refused"}[10m])) > 0
          for: 1h
          labels:
            severity: warning
          annotations:
            summary: PodDisruptionBudgets have refused evictions for an hour
            description: "A cordoned node may be idle. For the pod, run: kubectl nodewright status"
        - alert: NodeWrightApiErrors
          expr: >-
            sum(rate(nodewright_api_requests_total{code=~"401|403|5..|none"}[10m]))
            / sum(rate(nodewright_api_requests_total[10m])) > 0.1
            or sum(rate(nodewright_api_requests_total{code="409"}[10m]))
            / sum(rate(nodewright_api_requests_total[10m])) > 0.4
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: More than a tenth of the operator's API requests fail, or its writes keep conflicting
            description: Check the operator's log, its RBAC and the API server.
        - alert: NodeWrightCertificateExpiring
          expr: min(nodewright_webhook_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 1h
          labels:
            severity: critical
          annotations:
            summary: The webhook's certificate expires within a week and was not renewed
            description: Once it has expired, no NodeWright can be changed. Check the operator's log.
