# kubectl get nodes,pods,pvc,volumeattachments -A -o yaml, cut down to the fields that matter.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: worker-1}
  status:
    conditions:
    - {type: Ready, status: Unknown, lastHeartbeatTime: "2025-03-05T02:58:40Z", lastTransitionTime: "2025-03-05T03:00:10Z"}
- apiVersion: v1
  kind: Node
  metadata: {name: worker-2}
  status:
    conditions:
    - {type: Ready, status: "True", lastHeartbeatTime: "2025-03-05T03:47:30Z"}
- apiVersion: v1
  kind: Pod
  metadata: {namespace: shop, name: queue-0, uid: 7e9d2b10-44c6-4a1f-9d0e-3f5a8c6b1e72, deletionTimestamp: "2025-03-05T03:05:45Z"}
  spec:
    nodeName: worker-1
    volumes:
    - {name: data, persistentVolumeClaim: {claimName: data-queue-0}}
  status: {phase: Running}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {namespace: shop, name: data-queue-0}
  spec: {accessModes: [ReadWriteOnce], volumeName: pvc-a3c8f1d7-0b62-4e95-b7a4-d91e5c20f8b3}
  status: {phase: Bound}
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: csi-4f1b9e}
  spec:
    attacher: cinder.csi.openstack.org
    nodeName: worker-1
    source: {persistentVolumeName: pvc-a3c8f1d7-0b62-4e95-b7a4-d91e5c20f8b3}
  status: {attached: true}
