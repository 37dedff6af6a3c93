# Builds every package. For a tag, it attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  extension:
    strategy:
      matrix: &servers
        pg: [16, 17, 18]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The packages run on this glibc or a newer one.
    container: rust:1.95-bookworm
    env:
      PG_MAJOR: ${{ matrix.pg }}
    steps:
      - uses: actions/checkout@v5
      - name: Get the server of apt.postgresql.org, whose paths go into the tarball
        run: |
          apt-get update
          apt-get install --yes postgresql-common
          /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          apt-get install --yes "postgresql-server-dev-$PG_MAJOR"
      - run: cargo xtask package --pg-config "/usr/lib/postgresql/$PG_MAJOR/bin/pg_config"
      - uses: actions/upload-artifact@v4
        with:
          name: extension-${{ matrix.pg }}-${{ runner.arch }}
          path: target/packages/pg${{ matrix.pg }}/

  image:
    strategy:
      matrix: *servers
    runs-on: ${{ matrix.runner }}
    env:
      PG_MAJOR: ${{ matrix.pg }}
      IMAGE: pg_decay:pg${{ matrix.pg }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --build-arg PG_MAJOR --tag "$IMAGE" .
      - name: Run the demo in it
        timeout-minutes: 5
        run: |
          docker run --detach --name server --network none --env POSTGRES_HOST_AUTH_METHOD=trust "$IMAGE"
          # The server that initialises the data directory does not listen on TCP.
          until docker exec server pg_isready --host localhost; do sleep 1; done
          cat examples/demo/notes.sql examples/demo/demo.sql |
            docker exec --interactive server psql --username postgres --set ON_ERROR_STOP=1
      - run: docker save "$IMAGE" | gzip > "pg_decay-image-pg$PG_MAJOR-$(uname -m).tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.pg }}-${{ runner.arch }}
          path: pg_decay-image-*.tar.gz

  python:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build python
      - uses: actions/upload-artifact@v4
        with:
          name: python
          path: python/dist/

  release:
    if: github.ref_type == 'tag'
    needs: [extension, image, python]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: assets
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft assets/*
        env:
          GH_TOKEN: ${{ github.token }}
