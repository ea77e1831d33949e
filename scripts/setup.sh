#!/usr/bin/env bash
# Installs what a build needs and this machine lacks: system packages, and libtorch in .libtorch/.
set -euo pipefail
cd "$(dirname "$0")/.."

TORCH=2.11.0

install_packages() {
    local missing=() sudo=()
    command -v c++ >/dev/null || missing+=(g++)
    command -v pkg-config >/dev/null || missing+=(pkg-config)
    command -v mpicc >/dev/null || missing+=(libopenmpi-dev)
    command -v mpirun >/dev/null || missing+=(openmpi-bin)
    python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
    [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        missing+=(libclang-dev)
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_libtorch() {
    [ -z "${LIBTORCH:-}${LIBTORCH_USE_PYTORCH:-}" ] || return 0
    local flavour=cpu
    if nvidia-smi -L >/dev/null 2>&1; then flavour=cuda; fi
    local stamp=.libtorch/installed-$TORCH-$flavour
    [ ! -e "$stamp" ] || return 0
    echo "Installing libtorch $TORCH for $flavour" >&2
    rm -rf .libtorch
    local pip=(python3 -m pip install --quiet --no-compile --only-binary=:all: --target .libtorch)
    if [ $flavour = cuda ]; then
        "${pip[@]}" torch==$TORCH
    else
        # The wheel's CPU library links these two, whether or not there is a GPU.
        "${pip[@]}" --no-deps torch==$TORCH nvidia-cuda-runtime==13.0.96 nvidia-cuda-cupti==13.0.85
        rm -f .libtorch/torch/lib/lib{torch_cuda*,c10_cuda,torch_nvshmem,caffe2_nvrtc,torch_python}.so
    fi
    touch "$stamp"
}

install_packages
install_libtorch
