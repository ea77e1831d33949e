#!/usr/bin/env bash
# Packs the GPU check with the release binaries and this machine's Open MPI, for a GPU machine that
# has nothing but PyTorch. It needs Debian or Ubuntu, whose packages say which files are Open MPI's.
set -euo pipefail
cd "$(dirname "$0")/.."

NAME=espalier-gpu-check
MOST_BYTES=$((40 << 20))
MPI_PACKAGES=('libopenmpi[0-9]*' openmpi-bin openmpi-common 'libpmix[0-9]*' 'libhwloc[0-9]*'
    'libevent-core-*' 'libevent-pthreads-*' 'libmunge[0-9]*' 'libnl-3-[0-9]*' 'libnl-route-3-[0-9]*')

mpi_files() {
    dpkg-query -W -f '${db:Status-Status} ${binary:Package}\n' "${MPI_PACKAGES[@]}" |
        sed -n 's/^installed //p' | xargs dpkg -L | while read -r file; do
        [ ! -f "$file" ] || echo "${file#/}"
    done
}

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundle=$stage/$NAME
mkdir -p "$bundle"/{bin,mpi} dist
install -s "${CARGO_TARGET_DIR:-target}"/release/{launcher,espalier} "$bundle/bin"
cp -r --parents LICENSE bench/span_ddp.py cluster/gpu_check/*.py configs/top-paper.yaml \
    model/fixtures/bert "$bundle"
cp cluster/gpu_check/run-bundle.sh "$bundle/run"
mpi_files | tar -C / -cf - -T - | tar -C "$bundle/mpi" -xf -
ln -s ../mpi/usr/bin/orterun "$bundle/bin/mpirun"

tar -C "$stage" --owner=0 --group=0 -czf "dist/$NAME.tar.gz" "$NAME"
du -h "dist/$NAME.tar.gz"
if [ "$(stat -c %s "dist/$NAME.tar.gz")" -ge $MOST_BYTES ]; then
    echo "error: the bundle must stay under $((MOST_BYTES >> 20)) MiB" >&2
    exit 1
fi
