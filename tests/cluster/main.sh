#!/usr/bin/env bash
# Usage: main.sh BINARIES [TEST]... It is started by scripts/test-cluster.sh, in new namespaces.
set -euo pipefail
if [ $$ != 1 ]; then
    echo "error: run scripts/test-cluster.sh, which keeps this off the machine's own network" >&2
    exit 2
fi

here=$(dirname "$(realpath "$0")")
JOB_SCRIPTS=$here/../../cluster
PATH=$1:$PATH:/usr/sbin
shift
source "$here/site.sh"
source "$here/tests.sh"

WORK=$(mktemp -d)
cd "$WORK"
finish() {
    if [ $? != 0 ]; then
        grep -v '^step ' ./*.out | tail -n 40 >&2
        echo "FAILED. The files are in $WORK" >&2
    else
        umount elm.net elm.uts
        rm -rf "$WORK"
    fi
}
trap finish EXIT
trap 'exit 130' INT TERM

make_hosts
start_slurm
train_unbroken
[ $# -gt 0 ] || set -- "${TESTS[@]}"
for test in "$@"; do
    began=$SECONDS
    $test
    echo "ok: ${test//_/ } ($((SECONDS - began)) s)"
done
