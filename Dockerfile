FROM rust:1.100-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo install --locked --all-features --path . --root /output

# Most MCP servers start with `npx` or `uvx`, so the image has both.
FROM node:26-trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 tini \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner node --group node /data /project
COPY --from=ghcr.io/astral-sh/uv:0.14.1 /uv /uvx /usr/local/bin/
COPY --from=build /output/bin/planrail /usr/local/bin/

USER node
ENV PLANRAIL_HOME=/data
VOLUME /data
WORKDIR /project
EXPOSE 7420
# tini reaps the processes that a server leaves behind.
ENTRYPOINT ["tini", "--", "planrail"]
CMD ["--help"]
