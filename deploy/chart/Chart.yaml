apiVersion: v2
name: unmoor
description: "Volumes follow their pods: a failover guard, a node agent and a CSI driver"
type: application
version: 0.1.0
appVersion: 0.1.0
# The policy that keeps an agent to its own node needs 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [storage, csi, fencing, failover]
annotations:
  licenses: Apache-2.0
