# From the repository's root:
#   docker build --file deploy/Dockerfile --tag avropub .
#   docker run --stop-timeout 30 --publish 127.0.0.1:8420:8420 --env AVROPUB_TOKEN --env RABBITMQ_URL \
#     --volume "$PWD/config:/etc/avropub/config:ro" --volume "$PWD/schemas:/etc/avropub/schemas:ro" \
#     --volume avropub-state:/var/lib/avropub avropub
# A container's port is not loopback, so the config needs `server: {token: "${AVROPUB_TOKEN}"}`.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin avropub

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home avropub \
    && install --directory --owner avropub --mode 700 /var/lib/avropub
COPY --from=build /source/target/release/avropub /usr/local/bin/
ENV AVROPUB_CONFIG=/etc/avropub/config/avropub.yml AVROPUB_STATE_DIR=/var/lib/avropub
USER 10001
# The outbox is here. Without a volume, held messages go with the container.
VOLUME /var/lib/avropub
EXPOSE 8420
HEALTHCHECK CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8420/healthz"]
ENTRYPOINT ["avropub"]
CMD ["serve", "--listen", "0.0.0.0:8420"]
