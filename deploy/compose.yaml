# The server, Prometheus and Grafana. Add one overlay from compose/ for a GPU:
#   docker compose -f deploy/compose.yaml -f deploy/compose/intel.yaml up -d
name: convserve

x-logging: &rotated
  driver: json-file
  options: {max-size: 10m, max-file: "3"}

services:
  convserve:
    image: convserve:cpu
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # Before Docker 28 the LAN can reach a port that is published on 127.0.0.1. So this file
    # publishes only ports that ask for credentials, and keeps the metrics and Prometheus inside.
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:50051:50051
    volumes:
      - credentials:/etc/convserve # tokens and TLS, made at the first start
      - layers:/var/lib/convserve
      - cache:/var/cache/convserve
    # The server sizes its memory budget and its threads by these.
    mem_limit: ${MEMORY_LIMIT:-2g}
    cpus: ${CPU_LIMIT:-2}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    logging: *rotated
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=512MB
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    mem_limit: 512m
    cpus: 0.5
    logging: *rotated
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    # The user admin gets a random password at the first start.
    entrypoint:
      - sh
      - -ec
      - |
        file=/var/lib/grafana/admin-password
        [ -s $$file ] || (umask 077 && head -c 18 /dev/urandom | base64 >$$file)
        GF_SECURITY_ADMIN_PASSWORD=$$(grep . $$file)
        export GF_SECURITY_ADMIN_PASSWORD
        exec /run.sh
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    mem_limit: 512m
    cpus: 0.5
    logging: *rotated
    restart: unless-stopped

volumes:
  credentials:
  layers:
  cache:
  grafana:
  prometheus:
