{{- define "vramscope.name" -}}
{{ ternary .Release.Name (printf "%s-vramscope" .Release.Name) (contains "vramscope" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "vramscope.selector" -}}
app.kubernetes.io/name: vramscope
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vramscope.labels" -}}
{{ include "vramscope.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "vramscope.metadata" -}}
name: {{ include "vramscope.name" . }}
labels: {{- include "vramscope.labels" . | nindent 2 }}
{{- end }}

{{- define "vramscope.tokens" -}}
{{ .Values.auth.existingSecret | default (printf "%s-tokens" (include "vramscope.name" .)) }}
{{- end }}

{{- define "vramscope.retentionSize" -}}
{{- $size := .Values.persistence.size -}}
{{- if ne (toString .Values.retention.size) "" -}}
{{ .Values.retention.size }}
{{- else if .Values.catalog -}}
0
{{- else -}}
{{ div (mul (regexFind "[0-9]+" $size | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (trunc -2 $size)) 7) 10 }}MiB
{{- end -}}
{{- end }}
