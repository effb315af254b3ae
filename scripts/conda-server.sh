#!/bin/bash
# Installs servers from conda-forge, for the scripts that source this file.

# conda_server NAME PACKAGE...: installs the packages unless they are there, and prints their folder.
conda_server() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tailrace/$1
    # Root runs PostgreSQL as another user, who cannot enter root's home.
    if ((EUID == 0)); then
        prefix=/var/cache/tailrace/$1
    fi
    if [[ ! -d $prefix/bin ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "Install micromamba first: it fetches $2 from conda-forge." >&2
            return 1
        fi
        micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}" >&2 || return
    fi
    echo "$prefix"
}
