# Three nodes. `--profile monitoring` adds Prometheus and Grafana. See docs/docker.md.

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "5" }
  # Resolve containers' names only. Otherwise a stopped node's name is looked up outside, which
  # is slow and may find some other host.
  dns: 127.0.0.1

x-node: &node
  <<: *service
  image: ${NODE_IMAGE:-geminga:local}
  pull_policy: never
  read_only: true
  healthcheck:
    test: [CMD, geminga-ready]
    interval: 2s
    timeout: 3s
    retries: 3
    start_period: 60s
  environment:
    GEMINGA_CLUSTER_PEERS: 1=geminga-1:6670,2=geminga-2:6670,3=geminga-3:6670
    # The host cannot dial those names, so each node carries its clients to a topic's owner.
    GEMINGA_LISTEN_RELAY: "true"
    GEMINGA_INACTIVE_TOPICS_CLOSE_ENABLED: "true"
    GEMINGA_INACTIVE_TOPICS_MODE: close_when_no_clients
    GEMINGA_INACTIVE_TOPICS_FREQUENCY_SECONDS: ${IDLE_SECONDS:-60}

# Nothing asks for credentials, so ports are published on the loopback address alone.
services:
  geminga-1:
    <<: *node
    # Builds the image that all three run.
    build:
      context: .
      args: [RUST_IMAGE, RUNTIME_IMAGE]
    command: [serve, --node-id=1]
    volumes: ["data-1:/var/lib/geminga"]
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6650:6650
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6660:6660
      - ${PUBLISH_ADDRESS:-127.0.0.1}:8080:8080

  geminga-2:
    <<: *node
    command: [serve, --node-id=2]
    volumes: ["data-2:/var/lib/geminga"]
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6652:6650
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6662:6660
      - ${PUBLISH_ADDRESS:-127.0.0.1}:8082:8080

  geminga-3:
    <<: *node
    command: [serve, --node-id=3]
    volumes: ["data-3:/var/lib/geminga"]
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6653:6650
      - ${PUBLISH_ADDRESS:-127.0.0.1}:6663:6660
      - ${PUBLISH_ADDRESS:-127.0.0.1}:8083:8080

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:9090:9090

  grafana:
    <<: *service
    profiles: [monitoring]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment:
      # Anyone who reaches it may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/geminga.json
      # It cannot resolve outside names.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/geminga.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/geminga.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/geminga.json:ro
    ports:
      - ${PUBLISH_ADDRESS:-127.0.0.1}:3000:3000

volumes:
  data-1:
  data-2:
  data-3:
  prometheus:
