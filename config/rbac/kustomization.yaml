apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster_role.yaml
  - cluster_role_binding.yaml
  - leader_election_role.yaml
  - leader_election_role_binding.yaml
  - metrics_reader_role.yaml
  - role.yaml
  - role_binding.yaml
  - service_account.yaml
