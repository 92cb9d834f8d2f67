{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $role := dict "root" . "role" "agent" "values" $agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "unmoor.metadata" $role | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "unmoor.selector" $role | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "unmoor.selector" $role | nindent 8 }}
    spec:
      {{- include "unmoor.pod" $role | nindent 6 }}
      # It is needed most on a node that has just come back, taints and all.
      tolerations:
        - operator: Exists
      # To see which processes and mount namespaces hold a volume.
      hostPID: true
      containers:
        - name: agent
          image: {{ include "unmoor.image" . | quote }}
          args:
            - agent
            - --mode={{ $agent.mode }}
            - {{ printf "--kubelet-root=%s" .Values.kubeletRoot | quote }}
            {{- with $agent.criSocket }}
            - {{ printf "--runtime-endpoint=unix://%s" . | quote }}
            {{- end }}
            {{- include "unmoor.telemetryArgs" $role | nindent 12 }}
            {{- include "unmoor.items" $agent.extraArgs | nindent 12 }}
          env:
            {{- include "unmoor.podEnv" . | nindent 12 }}
          {{- include "unmoor.container" $role | nindent 10 }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - name: kubelet
              mountPath: {{ .Values.kubeletRoot | quote }}
              mountPropagation: Bidirectional
      volumes:
        - name: kubelet
          hostPath: {path: {{ .Values.kubeletRoot | quote }}, type: Directory}
{{- end }}
