# shellcheck shell=bash
# Installs what is missing, on Debian and Ubuntu. Source common.sh first.

# install_packages NAME...: needs root or sudo only if one of them is missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "This is not Debian or Ubuntu, so nothing is installed. Needed: $*"
        return
    fi
    local package missing=()
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "Installing ${missing[*]}"
    local as_root=()
    if ((EUID != 0)); then
        as_root=(sudo)
        sudo true || die "installing needs root or sudo. As root, run: apt-get install ${missing[*]}"
    fi
    quietly "${as_root[@]}" apt-get update
    quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "${missing[@]}"

    # Only their programs are wanted, but installing these also starts a system service.
    for package in "${missing[@]}"; do
        case $package in
        postgresql | pgbouncer) "${as_root[@]}" invoke-rc.d "$package" stop &>/dev/null || true ;;
        esac
    done
}

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# install_node_modules [FOLDER]: installs Node and the folder's locked packages, if they changed.
install_node_modules() {
    local folder=${1:-$ROOT}
    command -v npm >/dev/null || install_packages nodejs npm ca-certificates
    if [[ ! $folder/node_modules/.package-lock.json -nt $folder/package-lock.json ]]; then
        say "Installing Node packages"
        (cd "$folder" && quietly npm ci --no-audit --no-fund)
    fi
}
