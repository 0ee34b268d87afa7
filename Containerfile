# The daemon, and the commands that talk to it. docs/containers.md says how to run it.
#   podman build --tag agentwatch .
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libbpf1 python3 python3-venv \
    && rm -rf /var/lib/apt/lists/*

# pip fetches a compiler for the BPF programs, which stays behind in this stage.
FROM runtime AS build
COPY . /source
RUN python3 -m venv /opt/agentwatch && /opt/agentwatch/bin/pip install --no-cache-dir /source

FROM runtime
COPY --from=build /opt/agentwatch /opt/agentwatch
ENV PATH=/opt/agentwatch/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["agentwatch"]
CMD ["daemon"]
