# Two images, built from the repository's root:
#   docker build -f docker/Dockerfile --target service -t tpucheck-service .
#   docker build -f docker/Dockerfile --target worker -t tpucheck-worker .
ARG NODE_VERSION=20

FROM node:${NODE_VERSION}-bookworm AS package
WORKDIR /source
COPY . .
# The packed files, beside the locked dependencies without the tools of development.
RUN npm ci \
 && npm pack \
 && npm prune --omit=dev --ignore-scripts \
 && mkdir /opt/tpucheck \
 && tar -xzf tpucheck-*.tgz -C /opt/tpucheck --strip-components=1 \
 && mv node_modules /opt/tpucheck/

FROM node:${NODE_VERSION}-bookworm-slim AS base
COPY --from=package /opt/tpucheck /opt/tpucheck
RUN ln -s /opt/tpucheck/bin/tpucheck.js /usr/local/bin/tpucheck \
 && install -d -o node -g node /data /hub /opt/tpucheck-cache
WORKDIR /data
ENTRYPOINT ["tpucheck"]

# Coordinates and serves. It runs no model, so it has no Python.
FROM base AS service
USER node
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8080/healthz').then((r) => process.exit(r.ok ? 0 : 1))"]
CMD ["serve", "--host", "0.0.0.0", "--data", "/data"]

# One image serves CPU and TPU machines: the worker takes a TPU when it is given one.
FROM base AS worker
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ make python3 python3-venv util-linux \
 && rm -rf /var/lib/apt/lists/*
ENV TPUCHECK_CACHE=/opt/tpucheck-cache HF_HOME=/hub
USER node
# The set-up of a first run, and its canary: an image whose backend is broken does not build.
RUN PIP_NO_CACHE_DIR=1 tpucheck doctor --backend cpu
HEALTHCHECK --interval=30s --timeout=10s --start-period=5m \
  CMD find /tmp/heartbeat -mmin -1 | grep -q .
CMD ["worker", "--data", "/data", "--heartbeat-file", "/tmp/heartbeat"]
