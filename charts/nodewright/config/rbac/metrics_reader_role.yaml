# Generated from config/rbac/metrics_reader_role.yaml by `make generate`. Do not edit.
# Bind this to whatever scrapes the operator. The Helm chart takes its rules from this file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodewright-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
