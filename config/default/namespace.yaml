apiVersion: v1
kind: Namespace
metadata:
  name: nodewright
  labels:
    # Package pods are privileged and mount the host.
    pod-security.kubernetes.io/enforce: privileged
