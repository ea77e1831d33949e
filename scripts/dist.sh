#!/usr/bin/env bash
# Packs the release binaries with their libtorch, into a tarball that runs wherever it is unpacked.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

binaries=$(realpath "${CARGO_TARGET_DIR:-target}/release")
torch=$(scripts/libtorch-of.sh "$binaries/launcher")
flavour=cpu
[ ! -e "$torch/lib/libtorch_cuda.so" ] || flavour=cuda
name=espalier-$("$binaries/launcher" --version | cut -d' ' -f2)-$(uname -m)-$flavour

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name"/{bin,libtorch} dist
install -s "$binaries"/{launcher,espalier} "$stage/$name/bin"
cp -r README.md CHANGELOG.md LICENSE cluster configs docs "$stage/$name"
# The libraries find each other by the wheels' layout. These are links, which tar follows.
(
    cd "$torch/.."
    for file in "${torch##*/}"/lib/*.so* nvidia/*/lib/*.so* {torch-,nvidia_}*.dist-info/licenses; do
        place=$stage/$name/libtorch/${file/#${torch##*/}\//torch/}
        mkdir -p "${place%/*}"
        ln -s "$PWD/$file" "$place"
    done
)
tar -C "$stage" --dereference --owner=0 --group=0 --exclude=gpu_check -I 'gzip -3' \
    -cf "dist/$name.tar.gz" "$name"
du -h "dist/$name.tar.gz"
