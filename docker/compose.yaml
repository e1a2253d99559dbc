# Needs REDIS_PASSWORD and TPUCHECK_TOKEN in the environment. See docs/service.md.
name: tpucheck

x-container: &container
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *container
  image: tpucheck-worker
  build: { context: .., dockerfile: docker/Dockerfile, target: worker }
  environment:
    TPUCHECK_REDIS_URL: redis://:${REDIS_PASSWORD:?choose a password for Redis}@redis:6379
    HF_TOKEN: ${HF_TOKEN:-}
  # Long enough to stop the runners and hand their jobs back.
  stop_grace_period: 30s
  shm_size: 2gb
  depends_on:
    redis: { condition: service_healthy }

services:
  redis:
    <<: *container
    image: redis:7-alpine
    user: redis
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?choose a password for Redis}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    # For the TPU worker, which is on the host's network.
    ports: ["127.0.0.1:16379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 10s
      timeout: 5s

  service:
    <<: *container
    image: tpucheck-service
    build: { context: .., dockerfile: docker/Dockerfile, target: service }
    command: [serve, --host, 0.0.0.0, --data, /data, --config, /etc/tpucheck.config.json]
    environment:
      TPUCHECK_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379
      TPUCHECK_TOKEN: ${TPUCHECK_TOKEN:?choose a token for writes to the API}
      HF_TOKEN: ${HF_TOKEN:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - store:/data
      - ./tpucheck.config.json:/etc/tpucheck.config.json:ro
    depends_on:
      redis: { condition: service_healthy }

  worker:
    <<: *worker
    volumes: ["worker:/data", "hub:/hub"]

  worker-tpu:
    <<: *worker
    profiles: [tpu]
    # Named, so that a container that cannot see its chips stops and does not serve `cpu`.
    command: [worker, --backend, tpu, --data, /data, --heartbeat-file, /tmp/heartbeat]
    # libtpu cannot start a TPU from behind Docker's own network.
    network_mode: host
    environment:
      TPUCHECK_REDIS_URL: redis://:${REDIS_PASSWORD}@127.0.0.1:16379
      HF_TOKEN: ${HF_TOKEN:-}
    devices: ["/dev/vfio:/dev/vfio"]
    ulimits: { memlock: -1 }
    volumes: ["worker-tpu:/data", "hub:/hub"]

volumes:
  redis:
  store:
  worker:
  worker-tpu:
  hub:
