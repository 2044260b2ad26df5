#!/usr/bin/env bash
# Makes local stand-ins for the official images, for a machine that reaches packages but no image registry.
# They are for tests. It needs root, debootstrap and micromamba, and prints the variables that choose them:
#   export $(docker/stand-ins/make.sh)
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
exists() { docker image inspect "betatron-stand-in/$1" >/dev/null 2>&1; }

if ! exists debian; then
    debootstrap --variant=minbase bookworm "$work/debian" >&2
    rm -rf "$work"/debian/{var/cache/apt,var/lib/apt/lists,usr/share/{doc,locale,man}}/*
    # They trust what this machine trusts, such as a site's proxy.
    trusted=/etc/ssl/certs/ca-certificates.crt
    install -D -m 644 "${SSL_CERT_FILE:-$trusted}" "$work/debian$trusted"
    tar -C "$work/debian" -c . |
        docker import --change "ENV SSL_CERT_FILE=$trusted PIP_CERT=$trusted" - betatron-stand-in/debian >&2
fi

# stand_in NAME PACKAGE...: Debian, with conda-forge's packages in /usr/local and NAME.Dockerfile on top.
stand_in() {
    if ! exists "$1"; then
        micromamba create --yes --quiet --channel conda-forge --prefix "$work/$1/local" \
            --relocate-prefix /usr/local "${@:2}" >&2
        cp "$here"/* "$work/$1"
        docker build --tag "betatron-stand-in/$1" --file "$work/$1/$1.Dockerfile" "$work/$1" >&2
    fi
    echo "${1^^}_IMAGE=betatron-stand-in/$1"
}
stand_in python python=3.12 pip
stand_in postgres postgresql=17
stand_in redis redis-server=8
stand_in s3 seaweedfs
