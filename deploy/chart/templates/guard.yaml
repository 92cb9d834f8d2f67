{{- if .Values.guard.enabled }}
{{- $guard := .Values.guard }}
{{- $role := dict "root" . "role" "guard" "values" $guard }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "unmoor.metadata" $role | nindent 2 }}
spec:
  replicas: {{ $guard.replicas }}
  {{- include "unmoor.strategy" . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "unmoor.selector" $role | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "unmoor.selector" $role | nindent 8 }}
    spec:
      {{- include "unmoor.replicatedPod" $role | nindent 6 }}
      containers:
        - name: guard
          image: {{ $guard.image | default (include "unmoor.image" .) | quote }}
          args:
            - guard
            - --mode={{ $guard.mode }}
            - --fence-after={{ $guard.fenceAfter }}
            - --namespace={{ .Release.Namespace }}
            {{- if $guard.protectMachines }}
            - --protect-machines
            {{- end }}
            {{- if $guard.managementSecret }}
            - --management-kubeconfig=/etc/unmoor/management/kubeconfig
            {{- end }}
            {{- include "unmoor.cloudArgs" . | nindent 12 }}
            {{- include "unmoor.telemetryArgs" $role | nindent 12 }}
            {{- include "unmoor.items" $guard.extraArgs | nindent 12 }}
          {{- include "unmoor.cloudEnv" . | nindent 10 }}
          {{- include "unmoor.container" $role | nindent 10 }}
          {{- include "unmoor.unprivilegedContainer" . | nindent 10 }}
          {{- include "unmoor.guardMounts" . | nindent 10 }}
      {{- include "unmoor.guardVolumes" . | nindent 6 }}
---
{{ include "unmoor.disruptionBudget" $role }}
---
# Runs while the guard still does, which finishes what is safe to finish and then stays released.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "unmoor.metadata" (dict "root" . "role" "release") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    spec:
      {{- include "unmoor.pod" $role | nindent 6 }}
      {{- include "unmoor.unprivilegedPod" . | nindent 6 }}
      restartPolicy: Never
      tolerations:
        {{- toYaml $guard.tolerations | nindent 8 }}
      containers:
        - name: release
          image: {{ include "unmoor.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - release
            - --all
            {{- if $guard.managementSecret }}
            - --management-kubeconfig=/etc/unmoor/management/kubeconfig
            {{- end }}
          env:
            {{- include "unmoor.podEnv" . | nindent 12 }}
          {{- include "unmoor.unprivilegedContainer" . | nindent 10 }}
          {{- include "unmoor.guardMounts" . | nindent 10 }}
      {{- include "unmoor.guardVolumes" . | nindent 6 }}
{{- end }}

{{- define "unmoor.guardMounts" -}}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.guard.managementSecret }}
  - {name: management, mountPath: /etc/unmoor/management, readOnly: true}
  {{- end }}
  {{- include "unmoor.cloudMounts" . | nindent 2 }}
{{- end }}

{{- define "unmoor.guardVolumes" -}}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- with .Values.guard.managementSecret }}
  - name: management
    secret: {secretName: {{ . | quote }}, defaultMode: 0440}
  {{- end }}
  {{- include "unmoor.cloudVolumes" . | nindent 2 }}
{{- end }}
