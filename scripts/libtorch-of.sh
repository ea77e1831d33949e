#!/usr/bin/env bash
# Prints the PyTorch folder, with lib/ and include/, that a binary loads.
set -euo pipefail
library=$(ldd "$1" | sed -n 's/.*libtorch_cpu\.so => \(.*\) (0x.*/\1/p')
realpath "$(dirname "${library:?$1 does not find libtorch}")/.."
