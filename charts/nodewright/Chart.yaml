apiVersion: v2
name: nodewright
description: Rolls host-level packages over a cluster's nodes, draining and rebooting them within a budget.
type: application
version: 0.24.0
appVersion: v0.24.0
kubeVersion: ">=1.27.0-0"
keywords: [nodewright, skyhook, gpu, node-maintenance]
