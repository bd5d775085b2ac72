# Both must be the same Debian release, since the binary links its C and C++ libraries.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

# Compiles RocksDB in, which takes about 30 minutes on two cores.
FROM ${RUST_IMAGE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libclang-dev make \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo install --locked --path node --root /out --target-dir /tmp/target \
    && rm -rf /tmp/target

FROM ${RUNTIME_IMAGE} AS runtime
# A new named volume takes its owner from this directory.
RUN groupadd --gid 10001 geminga \
    && useradd --uid 10001 --gid geminga --no-log-init --shell /usr/sbin/nologin geminga \
    && install -d -o geminga -g geminga -m 750 /var/lib/geminga
COPY --from=build /out/bin/geminga /usr/local/bin/
COPY deploy/geminga-ready /usr/local/bin/

ENV GEMINGA_NODE_DATA_DIR=/var/lib/geminga \
    GEMINGA_LISTEN_BIND=0.0.0.0
# A number, so that an orchestrator can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/geminga
EXPOSE 6650 6660 8080
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["geminga-ready"]
ENTRYPOINT ["geminga"]
CMD ["serve", "--advertise", "localhost", "--set", "listen.relay=true"]
