# A simulated plant, watched end to end: docker compose --file deploy/compose.yaml up --build
# Nothing here asks for a password, so every port is published on loopback only.
name: streamdet

x-streamdet: &streamdet
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  streamdet:
    <<: *streamdet
    command: [run, --config, /etc/streamdet.toml]
    stop_grace_period: 2m # to save every stream
    ports: ["127.0.0.1:5555:5555", "127.0.0.1:6555:6555", "127.0.0.1:5556:5556", "127.0.0.1:9555:9555"]
    volumes:
      - ../config/container.toml:/etc/streamdet.toml:ro
      - state:/var/lib/streamdet

  demo:
    <<: *streamdet
    command: [demo, --to, "tcp://streamdet:5555"]
    healthcheck:
      disable: true
    depends_on:
      streamdet:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    image: prom/alertmanager:v0.35.0
    restart: unless-stopped
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    image: grafana/grafana:13.4.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false" # so the default admin password opens nothing
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues # or a quote in a name breaks its queries
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  state:
  prometheus:
  alertmanager:
