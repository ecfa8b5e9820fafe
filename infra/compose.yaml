# A whole cluster on one machine. docs/operations.md says how to start it.
name: luminal

x-store-access: &store-access
  AWS_ACCESS_KEY_ID: luminal
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?Run infra/new-secrets.sh}
  AWS_DEFAULT_REGION: us-east-1

x-node-environment: &node-environment
  <<: *store-access
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Run infra/new-secrets.sh}

x-node: &node
  image: luminal-cloud:0.1.0
  pull_policy: never  # Whatever a registry holds by this name is not ours.
  environment: *node-environment
  restart: unless-stopped
  shm_size: 1gb
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-gateway: &gateway
  <<: *node
  command: [luminal-gateway]
  environment:
    <<: *node-environment
    LUMINAL_DATABASE_URL: postgresql://luminal:${DATABASE_PASSWORD:?Run infra/new-secrets.sh}@postgres/luminal
    LUMINAL_STORE_URL: s3://luminal
    LUMINAL_STORE_ENDPOINT: http://seaweedfs:8333
    LUMINAL_RAY_ADDRESS: ray-head:6379
    LUMINAL_OPERATOR_KEY: ${OPERATOR_KEY:?Run infra/new-secrets.sh}
    LUMINAL_PUBLIC_URL: ${PUBLIC_URL:-https://localhost:8443}
    LUMINAL_TLS_CERT: /run/secrets/certificate
    LUMINAL_TLS_KEY: /run/secrets/key
  secrets: [certificate, key]
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, wget, -qO-, --no-check-certificate, "https://127.0.0.1:8443/ready"]
    interval: 5s
    start_period: 2m
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
    ray-head: {condition: service_healthy}
    ray-worker: {condition: service_healthy}

services:
  gateway-1:
    <<: *gateway
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:8443:8443"]
    volumes: [gateway-1:/var/lib/luminal]

  gateway-2:
    <<: *gateway
    ports: ["${LISTEN_ADDRESS:-127.0.0.1}:8444:8443"]
    volumes: [gateway-2:/var/lib/luminal]

  ray-head:
    <<: *node
    build: {context: .., dockerfile: infra/Dockerfile}
    command: >-
      ray start --block --head --port 6379 --num-cpus 0 --include-dashboard false
      --object-store-memory 134217728
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/ray-head/6379"]
      start_period: 2m

  # A node with one of Ray's CPUs holds one executor, whose threads use all of its cores.
  ray-worker:
    <<: *node
    command: ray start --block --address ray-head:6379 --num-cpus 1 --object-store-memory 536870912
    volumes: [ray-worker:/var/lib/luminal]
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:52365/api/local_raylet_healthz"]
      start_period: 2m
    depends_on:
      ray-head: {condition: service_healthy}

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: luminal
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?Run infra/new-secrets.sh}
    volumes: [postgres:/var/lib/postgresql]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, luminal]
      interval: 5s
      start_period: 1m

  # Only the S3 server asks for a key, so the rest of SeaweedFS stays on the container's loopback.
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    command: >-
      server -dir=/data -ip=127.0.0.1 -volume.max=0
      -master.telemetry=false -master.volumePreallocate=false -master.volumeSizeLimitMB=1024
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *store-access
    volumes: [seaweedfs:/data]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

  bucket:
    <<: *node
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3", endpoint_url="http://seaweedfs:8333")
        if all(bucket["Name"] != "luminal" for bucket in s3.list_buckets()["Buckets"]):
            s3.create_bucket(Bucket="luminal")
    environment: *store-access
    restart: "no"
    depends_on:
      seaweedfs: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [certificate, operator_key]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Run infra/new-secrets.sh}
      # Each of these would call out.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

secrets:
  certificate: {file: tls/certificate.pem}
  key: {file: tls/key.pem}
  operator_key: {environment: OPERATOR_KEY}

volumes:
  gateway-1:
  gateway-2:
  grafana:
  postgres:
  prometheus:
  ray-worker:
  seaweedfs:
