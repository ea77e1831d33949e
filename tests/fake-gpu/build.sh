#!/usr/bin/env bash
# Usage: build.sh LAUNCHER DIR. With DIR on LD_LIBRARY_PATH, the binaries then see two fake GPUs.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
torch=$("$here/../../scripts/libtorch-of.sh" "$1")
library=$2/libtorch_cuda.so

mkdir -p "$2"
exec 9>"$2/lock" && flock 9
if [ -e "$library" ] && [ -z "$(find "$here" "$torch/lib" -newer "$library")" ]; then exit 0; fi
c++ -shared -x c++ /dev/null -o "$2/libcuda.so.1"
(cd "$2" && printf '%s\0' "$here"/*.cpp | xargs -0 -n 1 -P "$(nproc)" \
    mpicxx -std=c++20 -c -fPIC -Wall -DOMPI_SKIP_MPICXX -isystem "$torch/include")
mpicxx -shared "$2"/*.o -L"$torch/lib" -ltorch_cpu -lc10 -o "$library"
