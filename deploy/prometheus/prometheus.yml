global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

# The rules and the dashboard take the job `geminga` to be one cluster.
scrape_configs:
  - job_name: geminga
    static_configs:
      - targets: ["geminga-1:8080", "geminga-2:8080", "geminga-3:8080"]
