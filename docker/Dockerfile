# envring's daemon. From the repository's root:
#   ./dev wheel 3.11 && docker build -f docker/Dockerfile -t envring .
# Debian drops a version from its mirrors when it is fixed, so a pin would soon fail.
# hadolint global ignore=DL3008
FROM debian:bookworm-slim
# Further Debian packages, such as libosmesa6, with which MuJoCo envs draw.
ARG APT_PACKAGES=""
RUN apt-get update && apt-get install -y --no-install-recommends python3 python3-venv $APT_PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home envring \
    && install -d -o envring -g envring -m 700 /run/envring
# envring's extras, and further packages that the daemon's envs need, such as gymnasium[box2d].
ARG EXTRAS="mujoco"
ARG PIP_PACKAGES=""
RUN --mount=source=dist,target=/dist python3 -m venv /opt/envring \
    && wheel=$(echo /dist/envring-0.3.0-cp311-*"$(uname -m)".whl) \
    && /opt/envring/bin/pip install --no-cache-dir "${wheel}[$EXTRAS]" $PIP_PACKAGES
COPY docker/envring.toml /etc/envring.toml
ENV PATH=/opt/envring/bin:$PATH ENVRING_SOCKET=/run/envring/envring.sock
USER 1000
WORKDIR /home/envring
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["envring", "serve", "--ping"]
CMD ["envring", "serve", "/etc/envring.toml"]
