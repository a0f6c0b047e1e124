# shellcheck shell=bash
# Installing what the scripts beside this one need. It takes micromamba, and root on Debian or Ubuntu.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/inlay-ci"

apt_install() {
    if ! dpkg -s "$@" >/dev/null 2>&1; then
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
    fi
}

# conda_install NAME PACKAGE... puts them in $cache/NAME.
conda_install() {
    local prefix="$cache/$1"
    shift
    if [[ "$(cat "$prefix/installed" 2>/dev/null)" != "$*" ]]; then
        rm -rf "$prefix"
        micromamba create --yes --quiet --channel conda-forge --prefix "$prefix" "$@"
        echo "$*" >"$prefix/installed"
    fi
}
