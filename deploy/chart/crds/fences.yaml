apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fences.unmoor.io
spec:
  group: unmoor.io
  scope: Cluster
  names:
    kind: Fence
    listKind: FenceList
    plural: fences
    singular: fence
    categories: [unmoor]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Waiting, type: string, jsonPath: .status.waiting.reason}
        - {name: Took, type: string, jsonPath: .status.took}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Machine, type: string, jsonPath: .status.machine, priority: 1}
        - {name: Message, type: string, jsonPath: .status.waiting.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: One incident on one machine, with the guard's intent, evidence and timeline.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [node]
              properties:
                node:
                  type: string
                  minLength: 1
                  maxLength: 253
                  pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: a Fence cannot change its node}
                request:
                  description: Asks the guard, in any mode, to recover the node once it has its own proof.
                  type: object
                  required: [by, at]
                  properties:
                    by: {type: string}
                    at: {type: string, format: date-time}
                attestation:
                  description: An operator's word that the machine is off, for when the provider cannot say.
                  type: object
                  required: [machine, reason, by, at]
                  properties:
                    machine: {type: string, minLength: 1}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    by: {type: string}
                    at: {type: string, format: date-time}
                release:
                  description: Asks the guard to undo what it did for this incident, and to leave it alone.
                  type: boolean
            status:
              type: object
              properties:
                phase:
                  type: string
                  enum: [Waiting, Observed, PoweringOff, Moving, Moved, Recovered, Cancelled, Released]
                machine:
                  description: The machine's name at the provider.
                  type: string
                lastHeartbeat:
                  description: The renewal time of the node's Lease when it fell silent.
                  type: string
                  format: date-time
                waiting:
                  description: Why the Fence does not go on.
                  type: object
                  required: [reason, message]
                  properties:
                    reason: {type: string}
                    message: {type: string}
                answeredRequest:
                  description: The time of the latest request that phase and waiting answer.
                  type: string
                  format: date-time
                pods:
                  description: The pods to move.
                  type: array
                  items:
                    type: object
                    required: [namespace, name, uid]
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                      uid: {type: string}
                volumes:
                  description: The PersistentVolumes to free.
                  type: array
                  items: {type: string}
                rounds:
                  description: How many times pods were picked to move.
                  type: integer
                  minimum: 0
                stopped:
                  description: unmoor stopped the machine, and owes it a start.
                  type: boolean
                held:
                  description: unmoor holds the machine off, and owes it a release.
                  type: boolean
                calls:
                  description: Provider calls, each stored before it is made.
                  type: array
                  items:
                    type: object
                    required: [serial, verb, at, outcome]
                    properties:
                      serial: {type: integer, minimum: 0}
                      verb:
                        type: string
                        enum: [PowerOff, ShutDown, Hold, ReleaseHold, Start, Detach]
                      disks:
                        type: array
                        items: {type: string}
                      at: {type: string, format: date-time}
                      outcome:
                        type: string
                        enum: [Unresolved, Accepted, Refused, Expired]
                took:
                  description: From the first proof until the volumes were off the machine.
                  type: string
                provenAt: {type: string, format: date-time}
                finishedAt: {type: string, format: date-time}
                timeline:
                  type: array
                  items:
                    type: object
                    required: [at, reason, message]
                    properties:
                      at: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
