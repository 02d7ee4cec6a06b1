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
    as_root true || die "installing needs root or sudo. As root, run: apt-get install ${missing[*]}"
    quietly as_root apt-get update
    without_main_cluster quietly as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install --yes --no-install-recommends "${missing[@]}"

    # Only its program is wanted, but installing it also starts a system service.
    if [[ " ${missing[*]} " == *" pgbouncer "* ]]; then
        as_root invoke-rc.d pgbouncer stop &>/dev/null || true
        as_root update-rc.d pgbouncer disable &>/dev/null || true
    fi
}

# try_conda_package NAME FOLDER: installs from conda-forge what only some tests or benchmarks need.
try_conda_package() {
    compgen -G "$2/conda-meta/$1-*" >/dev/null ||
        micromamba create --yes --prefix "$2" --channel conda-forge "$1" &>/dev/null ||
        say "$1 could not be installed with micromamba, so what needs it is left out"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# without_main_cluster COMMAND...: a PostgreSQL that it installs creates and starts no cluster.
without_main_cluster() (
    folder=/etc/postgresql-common/createcluster.d
    trap 'as_root rm -f "$folder/rowcast.conf"
          as_root rmdir --ignore-fail-on-non-empty "$folder" "${folder%/*}"' EXIT
    as_root mkdir -p "$folder"
    as_root tee "$folder/rowcast.conf" >/dev/null <<<'create_main_cluster = false'
    "$@"
)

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
