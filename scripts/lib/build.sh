# shellcheck shell=bash
# Builds the server. Source common.sh and packages.sh first.

install_build_packages() {
    install_packages gcc libc6-dev cmake ninja-build pkgconf libpq-dev libwebsockets-dev libev-dev \
        libwebsockets-evlib-ev libjansson-dev uthash-dev libconfuse-dev libssl-dev \
        libcurl4-openssl-dev libxxhash-dev libpg-query-dev librdkafka-dev libnats-dev zlib1g-dev
    install_llhttp
}

# Where there is no libllhttp-dev, as on Debian 12, cmake/llhttp.cmake downloads node-llhttp.
install_llhttp() {
    if ! command -v apt-get >/dev/null; then
        install_packages libllhttp-dev
        return
    fi
    if is_installed libllhttp-dev || is_installed node-llhttp; then
        return
    fi
    apt-cache show node-llhttp &>/dev/null || quietly as_root apt-get update
    if apt-cache show libllhttp-dev 2>/dev/null | grep '^Version' >/dev/null; then
        install_packages libllhttp-dev
    fi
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
