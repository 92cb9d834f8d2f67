apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.unmoor.io
spec:
  group: unmoor.io
  scope: Cluster
  names:
    kind: NodeReport
    listKind: NodeReportList
    plural: nodereports
    singular: nodereport
    categories: [unmoor]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Mode, type: string, jsonPath: .status.mode }
        - { name: Stuck, type: integer, jsonPath: .status.stuck }
        - { name: Changed, type: date, jsonPath: .status.changed }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: What the unmoor agent sees on the node of the same name, and what is asked of it.
          type: object
          properties:
            spec:
              type: object
              properties:
                requests:
                  description: Repairs asked for by `unmoor fix`. The agent checks each one's proof itself.
                  type: object
                  maxProperties: 32
                  additionalProperties:
                    type: object
                    required: [expires]
                    properties:
                      pods:
                        description: The UIDs of the pods to repair.
                        type: array
                        maxItems: 64
                        items: { type: string, maxLength: 64 }
                      staged:
                        description: The staging folders to repair, as the report names them.
                        type: array
                        maxItems: 64
                        items: { type: string, maxLength: 320 }
                      lookOnly:
                        description: Repair nothing, and only answer with the pods' state.
                        type: boolean
                      expires:
                        description: The agent ignores the request after this time.
                        type: string
                        format: date-time
            status:
              type: object
              properties:
                mode:
                  type: string
                  enum: [observe, recover]
                changed:
                  description: When the report last changed. An unchanged node is not reported again.
                  type: string
                  format: date-time
                stuck:
                  description: How many repairs are due, or wait for their proof.
                  type: integer
                report:
                  description: The node's pods, CSI volumes, mounts and devices.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                answers:
                  description: What came of each request, under the request's key.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
