# pgvector's image, with pg_decay added:
#     docker build --build-arg PG_MAJOR=18 --tag pg_decay .
ARG PG_MAJOR=18

# Both stages use one release of Debian, so that the server's glibc is the one that was linked to.
FROM rust:1.95-bookworm AS build
ARG PG_MAJOR
WORKDIR /src
COPY . .
RUN cargo xtask package --pg "$PG_MAJOR"

FROM pgvector/pgvector:pg${PG_MAJOR}-bookworm
ARG PG_MAJOR
RUN --mount=from=build,source=/src/target/packages,target=/packages \
    dpkg --install /packages/pg"$PG_MAJOR"/*.deb
