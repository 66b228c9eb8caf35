apiVersion: 1
providers:
  - name: vramscope
    options: { path: /etc/vramscope-dashboards }
