groups:
  - name: unmoor
    rules:
      - alert: UnmoorFenceWaiting
        expr: max by (namespace, reason) (unmoor_guard_fences{phase="Waiting"}) > 0
        # Longer than the five minutes that a mass outage waits by design.
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A silent node's volumes are not moving: {{ $labels.reason }}"
          description: "`kubectl get fences -o wide` says what would let them move."
      - alert: UnmoorDeletionHeld
        expr: max by (namespace) (unmoor_guard_held_deletions) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A machine's deletion is waiting for its disks to be detached
          description: "`kubectl get fences -o wide` says why. Removing the hook can destroy the disks."
      - alert: UnmoorNoLeader
        expr: max by (namespace) (unmoor_guard_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No guard leads, so no volume would leave a dead machine
          description: Read the guard's log for the API error.
      - alert: UnmoorTeardownStuck
        expr: sum by (namespace, pod, fault) (unmoor_agent_stuck) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A volume's teardown is stuck: {{ $labels.fault }}"
          description: "`unmoor fix` shows the repair and its proof."
