# For package pods that set no resources.
apiVersion: v1
kind: LimitRange
metadata:
  name: nodewright-default-limits
  namespace: nodewright
spec:
  limits:
    - type: Container
      default:
        cpu: 500m
        memory: 512Mi
      defaultRequest:
        cpu: 250m
        memory: 256Mi
