{{- $monitoring := .Values.monitoring }}
{{- $metadata := include "unmoor.metadata" (dict "root" . "role" "monitoring") | fromYaml }}
{{- $_ := merge $metadata.labels $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: unmoor
    app.kubernetes.io/instance: {{ .Release.Name }}
  ports:
    - {name: http, port: 9809, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "unmoor.selector" (dict "root" . "role" "monitoring") | nindent 6 }}
  endpoints:
    - port: http
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
{{- $_ := set $metadata.labels "grafana_dashboard" "1" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  unmoor.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
