# The least that unmoor needs in KubeVirt's infrastructure cluster. Apply it there, with the
# namespace of the virtual machines in place of "tenant".
apiVersion: v1
kind: ServiceAccount
metadata: {name: unmoor, namespace: tenant}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: unmoor, namespace: tenant}
rules:
  # The guard and the driver.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances]
    verbs: [get, list, watch]
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/removevolume, virtualmachineinstances/removevolume]
    verbs: [update]
  # The guard alone.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [patch]
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/start, virtualmachines/stop]
    verbs: [update]
  # The driver alone.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/addvolume]
    verbs: [update]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: unmoor, namespace: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: unmoor}
subjects: [{kind: ServiceAccount, name: unmoor, namespace: tenant}]
---
# Optional. With it, the guard takes a fenced host as proof that its VMs are off.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: unmoor-hosts}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: unmoor-hosts-tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: unmoor-hosts}
subjects: [{kind: ServiceAccount, name: unmoor, namespace: tenant}]
