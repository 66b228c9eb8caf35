global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: vramscope
    honor_labels: true
    static_configs:
      - targets: ["vramscope:7411"]
