{{- if .Values.guard.enabled }}
# Also what `unmoor release` needs when the chart is uninstalled.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-guard
  namespace: {{ .Release.Namespace }}
  annotations:
    {{- toYaml .Values.guard.serviceAccountAnnotations | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-guard
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # A pod with a finalizer keeps its volumes until its phase is Failed.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumes]
    verbs: [list, watch]
  # Its UID tells this cluster's machine hooks from other clusters'.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Deleted only where the Node is gone, so that no taint can free them.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch, delete]
  - apiGroups: [unmoor.io]
    resources: [fences]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [unmoor.io]
    resources: [fences/status]
    verbs: [update]
  # Granted even with machine protection off, so that turning it off takes the hooks off.
  - apiGroups: [cluster.x-k8s.io, machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-guard
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-guard
    namespace: {{ .Release.Namespace }}
{{- $heartbeats := list (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch")) }}
{{- /* Events about cluster-scoped objects live in the default namespace. */}}
{{- $events := list (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create")) }}
{{- $election := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "unmoor-guard") "verbs" (list "get" "patch")) }}
{{- range list
  (dict "name" "heartbeats" "namespace" "kube-node-lease" "rules" $heartbeats)
  (dict "name" "events" "namespace" "default" "rules" $events)
  (dict "name" "election" "namespace" .Release.Namespace "rules" $election) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}-guard-{{ .name }}
  namespace: {{ .namespace }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Name }}-guard-{{ .name }}
  namespace: {{ .namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $.Release.Name }}-guard-{{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name }}-guard
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
