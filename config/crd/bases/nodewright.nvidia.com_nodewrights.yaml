# Generated from crates/types by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodewrights.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    kind: NodeWright
    listKind: NodeWrightList
    plural: nodewrights
    singular: nodewright
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Packages to install and configure on a set of nodes, with the drains and
          reboots that they need.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The packages, the nodes that get them, and how carefully they are rolled out.
            properties:
              additionalTolerations:
                description: >-
                  Taints to tolerate, both when choosing nodes and in the package pods. A node
                  with any other taint is blocked.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              autoTaintNewNodes:
                default: false
                description: >-
                  Put the runtime-required taint on selected nodes that no NodeWright has ever
                  touched. Takes effect only with `runtimeRequired`.
                type: boolean
              busyNodes:
                description: How nodes that run protected pods get their turn.
                properties:
                  evictAfter:
                    description: >-
                      This long after the change was made, such as `168h`, protected pods are evicted
                      like any other, within the budget. Unset means never.
                    type: string
                  notice:
                    description: >-
                      This long before that, each such pod gets an event and the annotation
                      `nodewright.nvidia.com/evict-at`. A pod that starts later still gets the whole notice.
                    type: string
                  queue:
                    description: >-
                      A count, or a percentage such as `100%`, of nodes (or domains) that may be
                      cordoned beyond the budget while protected pods run on every one of their nodes. They
                      lose no capacity, so they hold no slot and do not count towards
                      `MAX_UNAVAILABLE`. One that falls idle takes a slot, or else is uncordoned and goes first next
                      time.
                    x-kubernetes-int-or-string: true
                type: object
              deploymentPolicy:
                description: >-
                  The name of a DeploymentPolicy in the same API group that paces the rollout, in
                  place of `interruptionBudget`.
                type: string
              deploymentPolicyOptions:
                description: Overrides for the DeploymentPolicy.
                properties:
                  resetBatchStateOnCompletion:
                    default: true
                    description: >-
                      Start the next rollout from the first batch again. Overrides the policy's field
                      of the same name.
                    type: boolean
                type: object
              drainConfig:
                description: How a node is drained before an interrupt.
                properties:
                  deleteEmptyDirData:
                    default: true
                    description: >-
                      Evict pods that have `emptyDir` volumes, losing that data. If false, such a pod
                      blocks the drain.
                    nullable: true
                    type: boolean
                  disableEviction:
                    default: false
                    description: Delete pods instead of evicting them, which bypasses PodDisruptionBudgets.
                    nullable: true
                    type: boolean
                  force:
                    default: false
                    description: >-
                      Evict pods that no controller would create again. If false, such a pod blocks
                      the drain.
                    nullable: true
                    type: boolean
                  gracePeriod:
                    description: >-
                      How long each evicted pod gets to stop, such as `90s`. Unset means the pod's
                      own grace period.
                    nullable: true
                    type: string
                  ignoreDaemonSets:
                    default: true
                    description: >-
                      Leave the pods of DaemonSets running. Even if false, those that tolerate a
                      cordon stay, as most do.
                    nullable: true
                    type: boolean
                  timeout:
                    description: >-
                      How long a drain may take before the node is `erroring`, such as `30m`. Unset
                      or `0` means no limit.
                    nullable: true
                    type: string
                type: object
              interruptionBudget:
                description: >-
                  How many nodes may be worked on at once. With neither this nor
                  `deploymentPolicy`, work that needs a drain takes 10% of the selected nodes at a time (at least
                  one). Other work goes to one node, then to 10%, then to the rest. Empty nodes
                  behind the runtime-required taint wait for neither.
                properties:
                  count:
                    description: A number of nodes. 0 counts as 1.
                    format: int64
                    minimum: 0
                    nullable: true
                    type: integer
                  percent:
                    description: A share of the selected nodes, rounded down but at least one.
                    format: int64
                    maximum: 100
                    minimum: 0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: both percent and count can not be set at the same time
                  rule: "!(has(self.percent) && has(self.count))"
              maintenanceWindows:
                description: >-
                  When a drain may start. A node that has begun to drain goes on to the end. With
                  no window, any time will do.
                items:
                  description: A recurring period in which drains may start.
                  properties:
                    duration:
                      description: How long it stays open, in elapsed time, such as `4h`.
                      type: string
                    schedule:
                      description: "When the window opens, as five cron fields: minute, hour, day of month, month, day of week. `0 2 * * SAT` is 02:00 on Saturdays. A time that daylight saving skips opens when the clocks change; one that it repeats opens the first time."
                      type: string
                    timeZone:
                      description: The IANA time zone of the schedule, such as `Europe/Berlin`. Unset means UTC.
                      type: string
                  required:
                  - schedule
                  - duration
                  type: object
                type: array
              nodeSelectors:
                description: The nodes that get the packages. An empty selector selects every node.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              packages:
                additionalProperties:
                  description: A container image whose steps change the host.
                  properties:
                    agentImageOverride:
                      description: >-
                        A full image reference for the agent that runs this package, in place of the
                        operator's.
                      type: string
                    configInterrupts:
                      additionalProperties:
                        description: A disruptive action on the node.
                        properties:
                          services:
                            description: The systemd units to restart, for the type `service`.
                            items:
                              type: string
                            type: array
                          type:
                            description: "`reboot` reboots the node, `service` restarts the listed `services`, `restartAllServices` reloads the sysctl settings, and `noop` does nothing after the drain."
                            enum:
                            - noop
                            - service
                            - restartAllServices
                            - reboot
                            type: string
                        required:
                        - type
                        type: object
                      description: >-
                        Interrupts to run when a file of `configMap` changes, by file name or by a glob
                        such as `*.conf`.
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: >-
                        Files for the package, by file name. An edit runs the config stage again,
                        within the budget.
                      type: object
                    containerSHA:
                      description: >-
                        A digest to pull in place of the tag. `version` still decides what is an
                        upgrade.
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    dependsOn:
                      additionalProperties:
                        type: string
                      description: >-
                        Packages of this NodeWright that must be complete on the node first, as name
                        and version.
                      type: object
                    env:
                      description: Environment variables for the package's steps.
                      items:
                        description: EnvVar represents an environment variable present in a Container.
                        properties:
                          name:
                            description: Name of the environment variable. Must be a C_IDENTIFIER.
                            type: string
                          value:
                            description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                            type: string
                          valueFrom:
                            description: >-
                              Source for the environment variable's value. Cannot be used if value is not
                              empty.
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    default: ""
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              fileKeyRef:
                                description: "Refused by validation: it reads an emptyDir volume, and a package's pod has none."
                                properties:
                                  key:
                                    description: The key in the file.
                                    type: string
                                  optional:
                                    default: false
                                    description: Whether the key may be missing.
                                    type: boolean
                                  path:
                                    description: The file's path in the volume.
                                    type: string
                                  volumeName:
                                    description: The volume that has the file.
                                    type: string
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    default: ""
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    gracefulShutdown:
                      description: How long a running step gets to finish when its pod is stopped, such as `5m`.
                      type: string
                    image:
                      description: >-
                        The image's repository, such as `ghcr.io/nvidia/skyhook-packages/tuning`. The
                        tag comes from `version`.
                      pattern: ^\S+$
                      type: string
                    interrupt:
                      description: >-
                        What the node needs after the package is configured, and after it is
                        uninstalled. The node is drained first.
                      properties:
                        services:
                          description: The systemd units to restart, for the type `service`.
                          items:
                            type: string
                          type: array
                        type:
                          description: "`reboot` reboots the node, `service` restarts the listed `services`, `restartAllServices` reloads the sysctl settings, and `noop` does nothing after the drain."
                          enum:
                          - noop
                          - service
                          - restartAllServices
                          - reboot
                          type: string
                      required:
                      - type
                      type: object
                    name:
                      description: "Leave this out: a package is named by its key in `packages`. If set, it must equal that key."
                      maxLength: 43
                      pattern: ^[a-z][-a-z0-9]{0,41}[a-z]$
                      type: string
                    resources:
                      description: CPU and memory for the package's containers. Set all four fields or none.
                      properties:
                        cpuLimit:
                          description: The most CPU to use. At least `cpuRequest`.
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          description: The CPU to reserve, such as `500m`.
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          description: The most memory to use. At least `memoryRequest`.
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          description: The memory to reserve, such as `256Mi`.
                          x-kubernetes-int-or-string: true
                      type: object
                    skipChecks:
                      description: >-
                        Stages whose check is taken as passed, for platforms where it cannot pass. The
                        stage itself still runs. Needs the operator's own agent.
                      items:
                        enum:
                        - apply
                        - upgrade
                        - config
                        - post-interrupt
                        type: string
                      type: array
                    stageTimeout:
                      description: >-
                        How long one attempt at a stage may take, such as `2h`. Unset means the
                        operator's default, and `0` no limit.
                      type: string
                    uninstall:
                      description: Whether the package can be uninstalled, and whether to do so now.
                      properties:
                        apply:
                          default: false
                          description: >-
                            Uninstall the package from the selected nodes, within the budget. Needs
                            `enabled`.
                          type: boolean
                        enabled:
                          default: false
                          description: >-
                            The package has uninstall steps. They run on request, when the NodeWright is
                            deleted, and before a lower version is installed. The package cannot be removed
                            from the spec until they have.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: uninstall.apply requires uninstall.enabled to be true
                        rule: "!self.apply || self.enabled"
                    verify:
                      description: >-
                        The checks that prove the package is in effect, and when to run them. Needs the
                        operator's own agent.
                      properties:
                        beforeInstall:
                          description: >-
                            Check before a first install. A node that passes is recorded as complete, with
                            no drain or reboot. Never done for an upgrade.
                          type: boolean
                        checks:
                          description: >-
                            The stages whose checks to run. They must only read the host. One with no steps
                            is a failure.
                          items:
                            enum:
                            - apply
                            - config
                            - post-interrupt
                            type: string
                          minItems: 1
                          type: array
                        every:
                          description: >-
                            Check each node this often, such as `1h`. At least `1m`. A failure sets the
                            condition `Drifted`.
                          type: string
                        repair:
                          description: Install the package again on a node that has drifted, within the budget.
                          type: boolean
                      required:
                      - checks
                      type: object
                    version:
                      description: >-
                        A semantic version, such as `1.2.3`. It is the image's tag, and raising it
                        upgrades the package.
                      type: string
                  required:
                  - version
                  - image
                  type: object
                description: >-
                  The packages to install, by name. A name has 2 to 43 lower-case letters, digits
                  and dashes, and starts and ends with a letter.
                maxProperties: 100
                type: object
              podNonInterruptLabels:
                description: >-
                  Protected pods. A node is not drained or interrupted until those on it have
                  ended by themselves. An empty selector protects none.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              priority:
                default: 200
                description: "The order among the NodeWrights on a node: lower runs first, and ties go by name."
                format: int64
                minimum: 1
                type: integer
              returnToService:
                description: >-
                  What must hold after the last stage before a node counts as finished and is
                  uncordoned, besides being Ready.
                properties:
                  allocatable:
                    description: >-
                      Resources, such as `nvidia.com/gpu`, that must be back at the amount that the
                      node had before the change.
                    items:
                      type: string
                    type: array
                  conditions:
                    description: Node conditions that must hold, such as those set by node-problem-detector.
                    items:
                      description: A Node condition and the status that it must have.
                      properties:
                        sinceBoot:
                          description: >-
                            After a reboot, count the condition only once it has been reported since that
                            boot. Set it to false for a reporter that writes only when the status changes.
                            Unset means true.
                          type: boolean
                        status:
                          description: The status that it must have. Quote it in YAML.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          description: The condition's type, such as `KernelDeadlock`.
                          minLength: 1
                          type: string
                      required:
                      - type
                      - status
                      type: object
                    type: array
                  devices:
                    description: >-
                      DRA drivers, such as `gpu.nvidia.com`, whose ResourceSlices must again list as
                      many devices for the node as before the change. Needs Kubernetes 1.32 or later,
                      with the API group `resource.k8s.io` served.
                    items:
                      type: string
                    type: array
                  soak:
                    description: >-
                      For how long `allocatable`, `devices` and `conditions` must hold without a
                      break, such as `5m`.
                    type: string
                  test:
                    description: >-
                      A pod that must succeed on a drained node before it is uncordoned. It starts
                      once `allocatable`, `devices` and `conditions` hold. One failure makes the node a
                      casualty. Work that needs no drain is not tested, nor is an empty new node.
                    properties:
                      args:
                        description: Replaces the image's arguments.
                        items:
                          type: string
                        type: array
                      command:
                        description: Replaces the image's entrypoint.
                        items:
                          type: string
                        type: array
                      image:
                        description: The whole reference, with its tag or digest.
                        pattern: ^\S+$
                        type: string
                      resources:
                        description: What the container asks for.
                        properties:
                          claimTemplates:
                            description: "For DRA: the names of ResourceClaimTemplates in the operator's namespace. The container gets a claim from each."
                            items:
                              type: string
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: "As in a container. A device plugin's resources go here, such as `nvidia.com/gpu: 8`."
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: As in a container.
                            type: object
                        type: object
                      timeout:
                        description: >-
                          How long the pod may take to be scheduled, pull its image and succeed. Unset
                          means the operator's `JOB_STAGE_TIMEOUT`, and `0` no limit.
                        type: string
                    required:
                    - image
                    type: object
                  timeout:
                    description: >-
                      How long to wait before the node is `erroring`. It still completes if it
                      recovers later. Unset or `0` means no limit.
                    type: string
                  watch:
                    description: >-
                      For how long after its last stage a node that goes NotReady still counts as a
                      casualty of the change. Watching a healthy node delays nothing. Unset means `15m`.
                    type: string
                type: object
              runtimeRequired:
                default: false
                description: Keep a node's runtime-required taint until this NodeWright is complete on it.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: >-
                  Cordon a node when its runtime-required taint is removed, and leave it
                  cordoned. Takes effect only with `runtimeRequired`.
                type: boolean
              sequencing:
                default: node
                description: >-
                  How this NodeWright holds back later ones. With `node`, a node moves on as soon
                  as it is complete itself. With `all`, it waits until every selected node is.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: >-
                  Run one package at a time on each node. Otherwise packages that do not depend
                  on each other run side by side.
                type: boolean
              shareInterrupts:
                description: >-
                  Share one reboot with the node's other NodeWrights that have the same
                  `priority` and also set this. Their stages then run in order before it, and side by side
                  after it.
                type: boolean
              topologyKey:
                description: >-
                  A node label, such as `nvidia.com/gpu.clique`. Nodes with the same value form a
                  domain that is taken out and returned together, and budgets and batches count
                  domains. A node without the label is its own domain.
                type: string
            type: object
            x-kubernetes-validations:
            - message: deploymentPolicy and interruptionBudget are mutually exclusive
              rule: "!has(self.deploymentPolicy) || size(self.deploymentPolicy) == 0 || !has(self.interruptionBudget) || !(has(self.interruptionBudget.percent) || has(self.interruptionBudget.count))"
          status:
            default:
              observedGeneration: -1
            description: >-
              The rollout as the operator last saw it. The record of progress is on the
              Nodes; in a very large cluster the per-node maps here list only unfinished nodes.
            properties:
              compartmentStatuses:
                additionalProperties:
                  description: The progress of one compartment.
                  properties:
                    batchState:
                      description: Where the strategy stands.
                      properties:
                        completedNodes:
                          description: How many nodes had completed when the last batch ended.
                          format: int64
                          type: integer
                        consecutiveFailures:
                          description: How many bad batches there were in a row.
                          format: int64
                          type: integer
                        currentBatch:
                          description: The number of the current batch, from 1.
                          format: int64
                          type: integer
                        evaluatedThrough:
                          description: Marks which nodes' results have been judged. A reset leaves it alone.
                          format: int64
                          type: integer
                        failedNodes:
                          description: How many nodes had failed when the last batch ended.
                          format: int64
                          type: integer
                        lastBatchFailed:
                          description: Whether the last batch was bad.
                          type: boolean
                        lastBatchSize:
                          description: The size of the last batch.
                          format: int64
                          type: integer
                        revision:
                          description: >-
                            A digest of the packages that these batches roll out. When it changes, they
                            start over.
                          format: int64
                          type: integer
                        shouldStop:
                          description: Whether `failureThreshold` has stopped the rollout.
                          type: boolean
                      type: object
                    ceiling:
                      description: The most that its budget lets be worked on at once.
                      format: int64
                      type: integer
                    completed:
                      description: How many are complete.
                      format: int64
                      type: integer
                    inProgress:
                      description: How many are being worked on.
                      format: int64
                      type: integer
                    matched:
                      description: How many nodes are in the compartment, or how many domains with a `topologyKey`.
                      format: int64
                      type: integer
                    progressPercent:
                      description: "`completed` as a percentage of `matched`."
                      format: int64
                      type: integer
                  required:
                  - matched
                  - ceiling
                  - inProgress
                  - completed
                  - progressPercent
                  type: object
                description: >-
                  The progress of each compartment. Without a policy, every node is in
                  `__default__`.
                type: object
              completeNodes:
                default: 0/0
                description: Complete nodes out of selected nodes, such as `3/8`.
                type: string
              conditions:
                description: "`Ready` is true once every selected node is complete. The others say what holds the rollout up."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configUpdates:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: For each package, the `configMap` keys that its latest edit changed.
                type: object
              nextMaintenanceWindow:
                description: When the next maintenance window opens.
                format: date-time
                type: string
              nodeBootIds:
                additionalProperties:
                  type: string
                description: The last boot ID seen on each node.
                type: object
                x-kubernetes-map-type: atomic
              nodeOrderOffset:
                description: How many nodes are complete, and so have left `nodePriority`.
                format: int64
                type: integer
              nodePriority:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: The nodes being worked on, and when each was picked.
                type: object
                x-kubernetes-map-type: atomic
              nodeState:
                additionalProperties:
                  additionalProperties:
                    description: How far one version of a package has come on a node.
                    properties:
                      containerSHA:
                        description: The image's digest, if the package pins one.
                        type: string
                      image:
                        description: The image's repository.
                        type: string
                      interruptPending:
                        description: Whether the package's own interrupt has yet to run.
                        type: boolean
                      name:
                        description: The package's name.
                        type: string
                      restarts:
                        description: How many attempts at that stage have failed.
                        format: int32
                        type: integer
                      stage:
                        description: The stage that the package has reached.
                        enum:
                        - uninstall
                        - uninstall-interrupt
                        - upgrade
                        - apply
                        - config
                        - interrupt
                        - post-interrupt
                        type: string
                      state:
                        description: How far that stage has come.
                        enum:
                        - in_progress
                        - complete
                        - erroring
                        - skipped
                        - unknown
                        type: string
                      version:
                        description: The package's version.
                        type: string
                    required:
                    - name
                    - version
                    - image
                    - stage
                    - state
                    type: object
                  description: The packages on a node, by name and version.
                  type: object
                description: Each node's packages, by node and then by name and version.
                type: object
                x-kubernetes-map-type: atomic
              nodeStatus:
                additionalProperties:
                  type: string
                description: Each node's status.
                type: object
                x-kubernetes-map-type: atomic
              nodesInProgress:
                default: 0
                description: How many nodes are `in_progress` or `erroring`.
                format: int64
                type: integer
              observedGeneration:
                description: The `metadata.generation` that this status describes.
                format: int64
                minimum: -1
                type: integer
              packageList:
                default: ""
                description: The packages as `name:version`, sorted and joined by commas.
                type: string
              status:
                description: Where the rollout stands as a whole.
                enum:
                - complete
                - blocked
                - waiting
                - disabled
                - paused
                - in_progress
                - erroring
                - unknown
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
