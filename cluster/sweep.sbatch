#!/bin/bash
# Trains once for each learning rate and seed below. Every run saves and requeues by itself.
#
#     sbatch sweep.sbatch config.yaml [--set KEY=VALUE]...
#     tensorboard --logdir runs/sweep          # the curves together, and a row each under HParams
#
# Set SWEEP_DIR to put the runs elsewhere, and LAUNCHER to the launcher's path if it is not on PATH.
#SBATCH --job-name=espalier-sweep
# One element for each pair of rate and seed.
#SBATCH --array=0-5
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@180
#SBATCH --requeue
#SBATCH --open-mode=append

rates=(0.001 0.002 0.004)
rate=${rates[SLURM_ARRAY_TASK_ID % ${#rates[@]}]}
seed=$((SLURM_ARRAY_TASK_ID / ${#rates[@]} + 1))
set -- "$@" --set "train.learning_rate=$rate" --set "run.seed=$seed" \
    --set "run.dir=${SWEEP_DIR:-runs/sweep}/rate-$rate-seed-$seed"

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
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" || echo "Saved, but not requeued: submit it again." >&2
fi
exit "$status"
