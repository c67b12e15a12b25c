apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodewright-controller-manager
  namespace: nodewright
  labels:
    app.kubernetes.io/component: manager
    app.kubernetes.io/name: nodewright
    app.kubernetes.io/version: v0.24.0
    control-plane: controller-manager
spec:
  replicas: 2
  # Immutable, and the same as the Go operator's, so that this applies over it.
  selector:
    matchLabels:
      control-plane: controller-manager
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodewright
        control-plane: controller-manager
        nodewright.nvidia.com/metrics: "true"
      annotations:
        nodewright.nvidia.com/implementation: rust
    spec:
      serviceAccountName: nodewright-controller-manager
      terminationGracePeriodSeconds: 10
      # A Service called metrics or webhook would otherwise set METRICS_PORT or WEBHOOK_PORT.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Only the operator lifts its own cordons and taints, so they must never leave it without a node to run on.
      tolerations:
        - {key: nodewright.nvidia.com, operator: Exists}
        - {key: skyhook.nvidia.com, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: nodewright
                    control-plane: controller-manager
      securityContext:
        # The user is the image's, or on OpenShift the namespace's.
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          # No image is published. An overlay names the two that you built.
          image: registry.invalid/nodewright/operator:v0.24.0
          command: [/manager]
          env:
            - name: AGENT_IMAGE
              value: registry.invalid/nodewright/agent:v0.24.0
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: LEADER_ELECTION
              value: "true"
            - name: LOG_LEVEL
              value: info
            - name: RUNTIME_REQUIRED_TAINT
              value: nodewright.nvidia.com=runtime-required:NoSchedule
            - name: WEBHOOK_SERVICE_NAME
              value: nodewright-webhook-service
          ports:
            - name: https
              containerPort: 8443
            - name: probes
              containerPort: 8081
            - name: webhook-server
              containerPort: 9443
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 3
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              cpu: 1000m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
