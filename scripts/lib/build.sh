# shellcheck shell=bash
# Builds the server. Source common.sh and packages.sh first.

install_build_packages() {
    install_packages gcc libc6-dev cmake ninja-build pkgconf libpq-dev libwebsockets-dev libev-dev \
        libwebsockets-evlib-ev libjansson-dev uthash-dev libconfuse-dev libssl-dev \
        libcurl4-openssl-dev libxxhash-dev libpg-query-dev librdkafka-dev libnats-dev
}

# configure FOLDER [CMAKE_OPTION...]
configure() {
    local folder=$1
    shift
    # A folder that someone configured by hand keeps its generator.
    CMAKE_GENERATOR=Ninja quietly cmake -S "$ROOT" -B "$folder" "$@"
}

# build FOLDER TARGET...
build() {
    local folder=$1
    shift
    say "Building $* in ${folder#"$ROOT"/}"
    quietly cmake --build "$folder" --parallel "$(nproc)" --target "$@"
}
