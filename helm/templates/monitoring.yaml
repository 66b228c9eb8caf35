{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "vramscope.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "vramscope.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval | quote }}
      honorLabels: true
      {{- if .Values.auth.enabled }}
      authorization:
        credentials: { name: {{ include "vramscope.tokens" . | quote }}, key: read }
      {{- end }}
      {{- with .Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "vramscope.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: { name: {{ quote . }}, key: ca.crt }
        {{- if $.Values.tls.clientCertificates }}
        cert:
          secret: { name: {{ quote . }}, key: tls.crt }
        keySecret: { name: {{ quote . }}, key: tls.key }
        {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vramscope.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vramscope.name" $ }}-{{ base $path | trimSuffix ".json" }}
  labels:
    {{- include "vramscope.labels" $ | nindent 4 }}
    {{- with $.Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  vramscope-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
