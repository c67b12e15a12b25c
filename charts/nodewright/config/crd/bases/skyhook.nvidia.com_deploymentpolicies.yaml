# Generated from crates/types by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentpolicies.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    kind: DeploymentPolicy
    listKind: DeploymentPolicyList
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - deprecated: true
    deprecationWarning: >-
      skyhook.nvidia.com/v1alpha1 DeploymentPolicy is deprecated; migrate to
      nodewright.nvidia.com/v1alpha1 DeploymentPolicy
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "How fast the rollouts that name this policy go: groups of nodes, budgets and batches."
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Groups of nodes, each with its own budget and its own way of growing batches.
            properties:
              compartments:
                description: Groups of nodes that roll out side by side, each at its own pace.
                items:
                  description: A group of nodes with its own pace.
                  properties:
                    budget:
                      description: The most nodes to work on at once.
                      properties:
                        count:
                          description: A number of nodes.
                          format: int64
                          minimum: 1
                          type: integer
                        percent:
                          description: A share of the compartment's nodes, rounded down but at least one.
                          format: int64
                          maximum: 100
                          minimum: 1
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: exactly one of percent or count must be set
                        rule: has(self.percent) || has(self.count)
                      - message: percent and count are mutually exclusive
                        rule: "!(has(self.percent) && has(self.count))"
                    name:
                      description: A name that is unique in this policy. `__default__` is reserved.
                      minLength: 1
                      type: string
                    selector:
                      description: >-
                        The nodes in the compartment. A node that matches several goes to the most
                        cautious one.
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
                    strategy:
                      description: >-
                        How batches grow. Without one there are no batches, and a freed slot is
                        refilled at once.
                      properties:
                        exponential:
                          description: Each good batch is followed by one that is `growthFactor` times as large.
                          properties:
                            batchThreshold:
                              description: >-
                                The percentage of a batch that must succeed for it to count as good. Unset
                                means 100.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                              format: int64
                              minimum: 1
                              type: integer
                            growthFactor:
                              description: What to multiply the size by after a good batch. Unset means 2.
                              format: int64
                              minimum: 2
                              type: integer
                            initialBatch:
                              description: The size of the first batch. Unset means 1.
                              format: int64
                              minimum: 1
                              type: integer
                            safetyLimit:
                              description: >-
                                The progress, in percent, from which bad batches no longer slow or stop the
                                rollout. Unset means 50.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has the size of the first.
                          properties:
                            batchThreshold:
                              description: >-
                                The percentage of a batch that must succeed for it to count as good. Unset
                                means 100.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                              format: int64
                              minimum: 1
                              type: integer
                            initialBatch:
                              description: The size of the first batch. Unset means 1.
                              format: int64
                              minimum: 1
                              type: integer
                            safetyLimit:
                              description: >-
                                The progress, in percent, from which bad batches no longer slow or stop the
                                rollout. Unset means 50.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                        linear:
                          description: Each good batch is followed by one that is `delta` nodes larger.
                          properties:
                            batchThreshold:
                              description: >-
                                The percentage of a batch that must succeed for it to count as good. Unset
                                means 100.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                            delta:
                              description: How many nodes to add after a good batch. Unset means 1.
                              format: int64
                              minimum: 1
                              type: integer
                            failureThreshold:
                              description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                              format: int64
                              minimum: 1
                              type: integer
                            initialBatch:
                              description: The size of the first batch. Unset means 1.
                              format: int64
                              minimum: 1
                              type: integer
                            safetyLimit:
                              description: >-
                                The progress, in percent, from which bad batches no longer slow or stop the
                                rollout. Unset means 50.
                              format: int64
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: exactly one of fixed, linear, or exponential must be set
                        rule: "(has(self.fixed) ? 1 : 0) + (has(self.linear) ? 1 : 0) + (has(self.exponential) ? 1 : 0) == 1"
                  required:
                  - name
                  - selector
                  - budget
                  type: object
                type: array
              default:
                description: The budget and strategy of the nodes that match no compartment.
                properties:
                  budget:
                    description: The most nodes to work on at once.
                    properties:
                      count:
                        description: A number of nodes.
                        format: int64
                        minimum: 1
                        type: integer
                      percent:
                        description: A share of the compartment's nodes, rounded down but at least one.
                        format: int64
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: exactly one of percent or count must be set
                      rule: has(self.percent) || has(self.count)
                    - message: percent and count are mutually exclusive
                      rule: "!(has(self.percent) && has(self.count))"
                  strategy:
                    description: How batches grow.
                    properties:
                      exponential:
                        description: Each good batch is followed by one that is `growthFactor` times as large.
                        properties:
                          batchThreshold:
                            description: >-
                              The percentage of a batch that must succeed for it to count as good. Unset
                              means 100.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                            format: int64
                            minimum: 1
                            type: integer
                          growthFactor:
                            description: What to multiply the size by after a good batch. Unset means 2.
                            format: int64
                            minimum: 2
                            type: integer
                          initialBatch:
                            description: The size of the first batch. Unset means 1.
                            format: int64
                            minimum: 1
                            type: integer
                          safetyLimit:
                            description: >-
                              The progress, in percent, from which bad batches no longer slow or stop the
                              rollout. Unset means 50.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has the size of the first.
                        properties:
                          batchThreshold:
                            description: >-
                              The percentage of a batch that must succeed for it to count as good. Unset
                              means 100.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                            format: int64
                            minimum: 1
                            type: integer
                          initialBatch:
                            description: The size of the first batch. Unset means 1.
                            format: int64
                            minimum: 1
                            type: integer
                          safetyLimit:
                            description: >-
                              The progress, in percent, from which bad batches no longer slow or stop the
                              rollout. Unset means 50.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                      linear:
                        description: Each good batch is followed by one that is `delta` nodes larger.
                        properties:
                          batchThreshold:
                            description: >-
                              The percentage of a batch that must succeed for it to count as good. Unset
                              means 100.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                          delta:
                            description: How many nodes to add after a good batch. Unset means 1.
                            format: int64
                            minimum: 1
                            type: integer
                          failureThreshold:
                            description: How many bad batches in a row stop the rollout. Unset means that it never stops.
                            format: int64
                            minimum: 1
                            type: integer
                          initialBatch:
                            description: The size of the first batch. Unset means 1.
                            format: int64
                            minimum: 1
                            type: integer
                          safetyLimit:
                            description: >-
                              The progress, in percent, from which bad batches no longer slow or stop the
                              rollout. Unset means 50.
                            format: int64
                            maximum: 100
                            minimum: 1
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: exactly one of fixed, linear, or exponential must be set
                      rule: "(has(self.fixed) ? 1 : 0) + (has(self.linear) ? 1 : 0) + (has(self.exponential) ? 1 : 0) == 1"
                required:
                - strategy
                type: object
              resetBatchStateOnCompletion:
                default: true
                description: >-
                  Start each rollout from the first batch again, instead of at the size that the
                  last one reached.
                type: boolean
            required:
            - default
            type: object
        type: object
    served: true
    storage: true
