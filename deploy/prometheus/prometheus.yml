# Scrapes the three hosts of the deployment page. Add the mounts that have --metrics as you see fit.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /usr/share/spate/prometheus/alerts.yml

scrape_configs:
  - job_name: spate
    static_configs:
      - targets: ["10.0.0.1:9420", "10.0.0.1:9421", "10.0.0.2:9421", "10.0.0.3:9421"]
