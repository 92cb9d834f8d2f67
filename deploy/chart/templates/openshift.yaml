{{- if and (include "unmoor.onOpenShift" .) (or .Values.agent.enabled .Values.csi.enabled) }}
# For the two DaemonSets. The guard and the controller run under restricted-v2.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ .Release.Name }}-node
  labels:
    {{- include "unmoor.labels" . | nindent 4 }}
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostPID: true
allowHostIPC: false
allowHostNetwork: {{ .Values.hostNetwork }}
allowHostPorts: {{ .Values.hostNetwork }}
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [hostPath, projected]
users:
  {{- if .Values.agent.enabled }}
  - system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-agent
  {{- end }}
  {{- if .Values.csi.enabled }}
  - system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-csi-node
  {{- end }}
{{- end }}
