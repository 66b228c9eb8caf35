{{- if and .Values.catalog (not .Values.blobs) }}{{ fail "catalog needs blobs, which the replicas share" }}{{ end }}
{{- if and .Values.tls.clientCertificates (not .Values.tls.secret) }}{{ fail "tls.clientCertificates needs tls.secret" }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vramscope.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: apps/v1
kind: {{ if .Values.catalog }}Deployment{{ else }}StatefulSet{{ end }}
metadata: {{- include "vramscope.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "vramscope.selector" . | nindent 6 }}
  template: {{- include "vramscope.pod" . | nindent 4 }}
  {{- if .Values.catalog }}
  replicas: {{ .Values.replicas }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "vramscope.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  selector:
    matchLabels: {{- include "vramscope.selector" . | nindent 6 }}
  {{- else }}
  replicas: 1
  serviceName: {{ include "vramscope.name" . }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.persistence.size }} }
  {{- end }}
