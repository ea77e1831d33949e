#!/usr/bin/env bash
# Runs the GPU check with the bundle's binaries and Open MPI, on the PyTorch that python3 imports.
# Set PYTHON to use another interpreter. For the options: ./run --help
set -euo pipefail
bundle=$(dirname "$(realpath "$0")")
python=${PYTHON:-python3}

torch=$("$python" -W ignore -c '
import sys, torch
if not torch.__version__.startswith("2.11."):
    sys.exit(f"error: the binaries need PyTorch 2.11, and this is {torch.__version__}")
print(torch.__path__[0])')

arch=$(uname -m)-linux-gnu
mpi=$bundle/mpi
export PATH=$bundle/bin:$mpi/usr/bin:$PATH
export LD_LIBRARY_PATH=$torch/lib:$mpi/usr/lib/$arch:$mpi/lib/$arch${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export OPAL_PREFIX=$mpi/usr PMIX_INSTALL_PREFIX=$mpi/usr/lib/$arch/pmix2
# One host, and so none of the network libraries that the bundle leaves out.
export OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
export OMPI_MCA_mca_base_component_show_load_errors=0 PMIX_MCA_mca_base_component_show_load_errors=0

exec "$python" "$bundle/cluster/gpu_check" "$@"
