# From the top of the checkout: docker build --file docker/Dockerfile --tag rowcast .

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/lib scripts/lib
RUN bash -c 'for part in common packages build; do source "scripts/lib/$part.sh"; done; \
             install_build_packages; install_packages dpkg-dev file'
COPY . .
RUN cmake -S . -B build -G Ninja && cmake --build build --target package

FROM debian:12-slim
RUN --mount=from=build,source=/src/build,target=/build \
    apt-get update \
    && apt-get install --yes --no-install-recommends /build/rowcast_*.deb ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
COPY docker/healthcheck /usr/local/bin/
USER 65534:65534
ENV ROWCAST_LISTEN=0.0.0.0:4000
EXPOSE 4000
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s CMD ["healthcheck"]
ENTRYPOINT ["rowcast"]
CMD ["serve"]
