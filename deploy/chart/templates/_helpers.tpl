{{/* Helpers that take a dict get the chart's context as `root` and the role's name as `role`. */}}

{{- define "unmoor.labels" -}}
app.kubernetes.io/name: unmoor
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "unmoor.selector" -}}
app.kubernetes.io/name: unmoor
app.kubernetes.io/instance: {{ .root.Release.Name }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "unmoor.metadata" -}}
name: {{ .root.Release.Name }}-{{ .role }}
namespace: {{ .root.Release.Namespace }}
labels:
  {{- include "unmoor.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "unmoor.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "unmoor.driverName" -}}
{{ .Values.csi.driverName | default (printf "%s.csi.unmoor.io" .Values.provider) }}
{{- end }}

{{/* What every pod has. `values` is the role's section of the values. */}}
{{- define "unmoor.pod" -}}
serviceAccountName: {{ .root.Release.Name }}-{{ .role }}
priorityClassName: {{ .values.priorityClassName | quote }}
enableServiceLinks: false
{{- if .root.Values.hostNetwork }}
hostNetwork: true
{{- end }}
nodeSelector:
  {{- toYaml (merge (dict "kubernetes.io/os" "linux") .values.nodeSelector) | nindent 2 }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A pod of a Deployment that must outlive the loss of any one machine. */}}
{{- define "unmoor.replicatedPod" -}}
{{ include "unmoor.pod" . }}
{{ include "unmoor.unprivilegedPod" .root }}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  # A lost replica is replaced after 30 s, where the default waits five minutes.
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  {{- with .values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
topologySpreadConstraints:
  {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    whenUnsatisfiable: {{ $otherwise }}
    maxSkew: 1
    nodeTaintsPolicy: Honor
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "unmoor.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}

{{/* The old pod goes first: in the host's network, a new one may need its node for the port. */}}
{{- define "unmoor.strategy" -}}
strategy:
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
{{- end }}

{{- define "unmoor.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "unmoor.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "unmoor.selector" . | nindent 6 }}
{{- end }}

{{- define "unmoor.onOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{- define "unmoor.unprivilegedPod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- /* OpenShift assigns the user itself. */}}
  {{- if not (include "unmoor.onOpenShift" .) }}
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
{{- end }}

{{- define "unmoor.unprivilegedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Each role has its own port, so that they can share a host's network. */}}
{{- define "unmoor.port" -}}
{{ get (dict "guard" 9809 "agent" 9810 "csi-controller" 9811 "csi-node" 9812) .role }}
{{- end }}

{{- define "unmoor.telemetryArgs" -}}
- --log-level={{ .root.Values.logLevel }}
- --http-address=$(POD_IP):{{ include "unmoor.port" . }}
{{- end }}

{{/* What every unmoor container has after its arguments. */}}
{{- define "unmoor.container" -}}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: http, containerPort: {{ include "unmoor.port" . }}}
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
resources:
  {{- toYaml .values.resources | nindent 2 }}
{{- end }}

{{- define "unmoor.podEnv" -}}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{ include "unmoor.items" .Values.env }}
{{- end }}

{{/* A list's items, or nothing for an empty list. */}}
{{- define "unmoor.items" -}}
{{ with . }}{{ toYaml . }}{{ end }}
{{- end }}
