# From the top of the repository: docker build -f deploy/Dockerfile -t flintwire .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path cli --root /out

FROM debian:bookworm-slim
COPY --from=build /out/bin/flintwire /usr/local/bin/flintwire
# The user of Spark's images, who owns the executors' files.
USER 185
EXPOSE 7337 7338
ENTRYPOINT ["flintwire"]
CMD ["--help"]
