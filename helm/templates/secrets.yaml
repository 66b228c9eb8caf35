{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "vramscope.tokens" .)).data | default dict }}
{{- $lines := list }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "vramscope.tokens" . }}
  labels: {{- include "vramscope.labels" . | nindent 4 }}
data:
  {{- range $name, $rights := dict "ingest" "ingest" "read" "read" "admin" "read,control" }}
  {{- $token := get $kept $name | b64dec | default (randAlphaNum 40) }}
  {{- $lines = append $lines (printf "%s %s %s\n" $name $rights $token) }}
  {{ $name }}: {{ b64enc $token }}
  {{- end }}
  tokens: {{ join "" $lines | b64enc }}
{{- end }}
{{- if .Values.catalog }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "vramscope.name" . }}-catalog
  labels: {{- include "vramscope.labels" . | nindent 4 }}
data:
  url: {{ b64enc .Values.catalog }}
{{- end }}
