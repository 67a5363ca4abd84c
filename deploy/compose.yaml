# The server, Prometheus and Grafana. Add one overlay from compose/ for a GPU:
#   docker compose -f deploy/compose.yaml -f deploy/compose/intel.yaml up -d
name: convserve

services:
  convserve:
    image: convserve:cpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # Only this host and these containers reach the port. To open it, add compose/tokens.yaml.
      CONVSERVE_ALLOW_UNAUTHENTICATED: "true"
    ports:
      - 127.0.0.1:50051:50051
      - 127.0.0.1:9464:9464
    volumes:
      - layers:/var/lib/convserve
      - cache:/var/cache/convserve
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=512MB
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone on this host may look, and there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  layers:
  cache:
  prometheus:
