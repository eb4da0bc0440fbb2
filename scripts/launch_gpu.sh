#!/usr/bin/env bash
# Trains on all GPUs of this host, in one process. The arguments are those of `forumsum train`.
#
#   pip install ".[cuda]"
#   scripts/launch_gpu.sh --gin_file=t5x_configs/bart_base_samsum.gin --out runs/samsum
set -euo pipefail

export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.9}}"
unset XLA_PYTHON_CLIENT_MEM_FRACTION # It is deprecated, and JAX fails if both are set.
exec forumsum train --require-accelerator "$@"
