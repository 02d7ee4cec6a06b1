# shellcheck shell=bash
# What every script starts with: strict mode, the checkout's path, messages and clean-up.

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export ROOT

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "error: $*"
    exit 1
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        say "$output"
        return 1
    }
}

# at_exit COMMAND...: runs when the script ends, for whatever reason, newest first.
at_exit() {
    exit_commands="$(printf '%q ' "$@") || true; ${exit_commands:-}"
    trap 'trap "" INT TERM HUP; eval "$exit_commands"' EXIT
    trap 'exit 129' HUP
    trap 'exit 130' INT
    trap 'exit 143' TERM
}

# Prints 32 random hexadecimal digits.
new_secret() {
    od -An -N16 -tx1 /dev/urandom | tr -d ' '
}

# free_port [FIRST]: prints the first loopback port from FIRST on where nothing listens.
free_port() {
    local port=${1:-$((20000 + RANDOM % 10000))}
    while (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
        port=$((port + 1))
    done
    echo "$port"
}
