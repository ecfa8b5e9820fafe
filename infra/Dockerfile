# One image for gateways and Ray nodes, which must agree on every version. From the repository's root:
#   docker build --file infra/Dockerfile --tag luminal-cloud:0.1.0 .
#   docker build --file infra/Dockerfile --tag luminal-cloud:0.1.0-cuda --build-arg EXTRAS=server,postgres,cuda .
FROM python:3.11-slim-bookworm

# Compile jobs call gcc, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev tini wget \
    && rm -rf /var/lib/apt/lists/*

# Not in a virtual environment: KubeRay starts Ray from a login shell, which resets PATH.
ARG EXTRAS=server,postgres
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --disable-pip-version-check \
        --constraint /source/constraints.txt "/source[${EXTRAS}]"
COPY --chmod=755 infra/gateway.sh /usr/local/bin/luminal-gateway

# Without this file in its HOME, a Ray head probes cloud metadata addresses at every start.
RUN useradd --uid 1000 --create-home luminal \
    && echo '{}' > /home/luminal/ray_bootstrap_config.yaml \
    && install --directory --owner luminal --mode 700 /var/lib/luminal

ENV HOME=/home/luminal \
    LUMINAL_HOME=/var/lib/luminal \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    AWS_EC2_METADATA_DISABLED=true \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    RAY_SERVE_LOG_TO_STDERR=0 \
    RAY_worker_niceness=0

USER 1000:1000
WORKDIR /home/luminal
EXPOSE 8443
ENTRYPOINT ["tini", "--"]
CMD ["luminal", "up", "--host", "0.0.0.0"]
