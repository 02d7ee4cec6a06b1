# shellcheck shell=bash
# A private PostgreSQL that lives as long as the script. Source common.sh and packages.sh first.
#
# ROWCAST_PG_BIN names the folder of its programs. Otherwise ROWCAST_PG_VERSION picks a major
# version, the distribution's or else conda-forge's. By default it is the newest one installed.

# Prints the folder of PostgreSQL's programs, after installing them if need be.
postgres_bin() {
    if [[ -n ${ROWCAST_PG_BIN:-} ]]; then
        [[ -x $ROWCAST_PG_BIN/initdb ]] || die "ROWCAST_PG_BIN=$ROWCAST_PG_BIN holds no initdb"
        echo "$ROWCAST_PG_BIN"
    elif [[ -n ${ROWCAST_PG_VERSION:-} ]]; then
        packaged_postgres_bin "$ROWCAST_PG_VERSION" || conda_postgres_bin "$ROWCAST_PG_VERSION"
    else
        packaged_postgres_bin '*' || { install_packages postgresql && packaged_postgres_bin '*'; } ||
            die "PostgreSQL was not found. Set ROWCAST_PG_BIN to the folder that holds initdb."
    fi
}

packaged_postgres_bin() {
    local initdb
    initdb=$(compgen -G "/usr/lib/postgresql/$1/bin/initdb" | sort --version-sort | tail -1) &&
        dirname "$initdb"
}

conda_postgres_bin() {
    local prefix=$ROOT/.cache/postgresql-$1
    if [[ ! -x $prefix/bin/initdb ]]; then
        command -v micromamba >/dev/null ||
            die "PostgreSQL $1 is not installed. Install it, or micromamba to fetch it."
        say "Fetching PostgreSQL $1 from conda-forge"
        quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "postgresql=$1" ||
            die "conda-forge did not supply PostgreSQL $1"
    fi
    echo "$prefix/bin"
}

# install_extensions BIN: adds PostGIS and pgvector to that PostgreSQL, where its source has them.
install_extensions() {
    local prefix=${1%/bin} name version
    case $prefix in
    /usr/lib/postgresql/*)
        for name in postgis-3 postgis-3-scripts pgvector; do
            name=postgresql-${prefix##*/}-$name
            if apt-cache show "$name" &>/dev/null; then install_packages "$name"; fi
        done
        ;;
    "$ROOT"/.cache/postgresql-*)
        # Without the exact version, an extension could bring an older PostgreSQL with it.
        version=$("$1/pg_config" --version | cut --delimiter=' ' --fields=2)
        for name in postgis pgvector; do
            compgen -G "$prefix/conda-meta/$name-*" >/dev/null ||
                micromamba install --yes --prefix "$prefix" --channel conda-forge \
                    "postgresql=$version" "$name" &>/dev/null ||
                say "conda-forge has no $name for this PostgreSQL"
        done
        ;;
    esac
}

# PostgreSQL refuses to run as root.
unprivileged() {
    if ((EUID == 0)); then
        (cd / && setpriv --reuid=65534 --regid=65534 --clear-groups "$@")
    else
        "$@"
    fi
}

# postgres_start [NAME=VALUE...]: starts a new cluster with these settings, on loopback only.
# Sets PG_BIN, PG_DIR, PG_PORT, PG_PASSWORD, and PG_URL, which connects as the superuser.
postgres_start() {
    PG_BIN=$(postgres_bin)
    PG_DIR=$(mktemp --directory --tmpdir rowcast-postgres.XXXXXX)
    at_exit rm -rf "$PG_DIR"
    PG_PORT=$(free_port "${PG_PORT:-}")
    PG_PASSWORD=$(new_secret)
    export PG_URL=postgresql://postgres:$PG_PASSWORD@127.0.0.1:$PG_PORT/postgres

    echo "$PG_PASSWORD" >"$PG_DIR/password"
    ((EUID != 0)) || chown -R 65534:65534 "$PG_DIR"
    quietly unprivileged "$PG_BIN/initdb" --pgdata="$PG_DIR/data" --username=postgres --no-sync \
        --encoding=UTF8 --locale=C.UTF-8 --auth=scram-sha-256 --pwfile="$PG_DIR/password"
    printf '%s\n' "port=$PG_PORT" "listen_addresses='127.0.0.1'" "unix_socket_directories=''" \
        wal_level=logical "$@" >>"$PG_DIR/data/postgresql.conf"

    at_exit postgres_control stop --mode=immediate
    postgres_control start --log="$PG_DIR/log" || die "PostgreSQL did not start: $(<"$PG_DIR/log")"
}

postgres_control() {
    unprivileged "$PG_BIN/pg_ctl" --pgdata="$PG_DIR/data" --silent "$@"
}
