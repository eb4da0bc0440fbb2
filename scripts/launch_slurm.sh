#!/usr/bin/env bash
# Trains on a Slurm allocation, with one process for each GPU. The arguments are those of `forumsum train`.
#
#   sbatch --nodes=4 scripts/launch_slurm.sh --gin_file=t5x_configs/pegasus_base_samsum.gin --out /shared/run ...
#
# Flags given to sbatch go before the lines below. Keep as many tasks as GPUs on a node, and do not bind tasks to GPUs:
# JAX picks each task's GPU from all that its node has.
#SBATCH --job-name=forumsum
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300
set -euo pipefail

# NCCL needs some of the remaining memory.
export XLA_CLIENT_MEM_FRACTION="${XLA_CLIENT_MEM_FRACTION:-${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.85}}"
unset XLA_PYTHON_CLIENT_MEM_FRACTION # It is deprecated, and JAX fails if both are set.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    forumsum train --cluster slurm --require-accelerator "$@" &
# srun answers a SIGTERM by killing its tasks, so one that reaches this script goes to them by way of scancel.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' TERM
wait $! || wait $!
