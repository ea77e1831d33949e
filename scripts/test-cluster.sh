#!/usr/bin/env bash
# Tests the release binaries on a cluster of two hosts with a real SLURM, all made on this machine.
# It needs root. The cluster lives in namespaces of its own, and so ends with this script.
set -euo pipefail
cd "$(dirname "$0")/.."

sudo=()
[ "$(id -u)" = 0 ] || sudo=(sudo)

missing=()
for package in slurmctld slurmd slurm-client munge libpmix-dev iproute2; do
    dpkg -s $package >/dev/null 2>&1 || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi

exec "${sudo[@]}" unshare --net --uts --pid --mount-proc --fork --kill-child \
    tests/cluster/main.sh "$(realpath "${CARGO_TARGET_DIR:-target}/release")" "$@"
