# The hosts are those of compose.yaml. Elsewhere, change the two `targets`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: streamdet
    static_configs:
      - targets: ["streamdet:9555"]
        labels:
          # Alerts link to the live page at this address. Leave it out if browsers can reach the target's own.
          instance: localhost:9555

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
