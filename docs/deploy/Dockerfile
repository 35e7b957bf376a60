# From the top of the repository: docker build -f docs/deploy/Dockerfile -t ringmq .
# Running it needs seccomp.json, two limits and a choice of who may come in; see ../guides/containers.md.

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin ringmq

FROM debian:bookworm-slim
RUN useradd --system --uid 987 --user-group ringmq \
    && install -d -m 0700 -o ringmq -g ringmq /var/lib/ringmq
COPY --from=build /source/target/release/ringmq /usr/local/bin/ringmq
USER 987
WORKDIR /var/lib/ringmq
VOLUME /var/lib/ringmq
ENV RINGMQ_DATA_DIR=/var/lib/ringmq RINGMQ_LISTEN=0.0.0.0
EXPOSE 9876 10909 10911 10912 8081 9880
ENTRYPOINT ["ringmq"]
CMD ["serve"]
