#!/bin/bash
# Trains on many nodes, one task for each GPU. Pre-empted or near its time limit, the job saves and
# requeues itself. The launcher, the data and run.dir must be on a file system that all nodes share.
#
#     sbatch --nodes=8 many-nodes.sbatch config.yaml [--set KEY=VALUE]...
#
# Set LAUNCHER to the launcher's path if it is not on PATH.
#SBATCH --job-name=espalier
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
# Unlike --gpus-per-task, this lets a node's ranks see each other's GPUs, as NCCL needs for NVLink.
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@180
#SBATCH --requeue
#SBATCH --open-mode=append

# SLURM sends this shell TERM when it cancels the job, or has requeued it already.
ended=false
trap 'ended=true' TERM

# Each try goes on from the last checkpoint. Only a crash or a hang is worth another.
for _ in 1 2 3; do
    srun --mpi=pmix --wait=30 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        "${LAUNCHER:-launcher}" --config "$@"
    status=$?
    if $ended || [[ $status =~ ^(0|2|75)$ ]]; then break; fi
done

if [ "$status" = 75 ] && ! $ended; then
    scontrol requeue "$SLURM_JOB_ID" || echo "Saved, but not requeued: submit it again." >&2
fi
exit "$status"
