# shellcheck shell=bash
# Each test trains into the folder NAME, and logs to NAME.out.

TESTS=(
    a_preempted_job_is_requeued_and_ends_with_the_same_model
    a_job_on_two_nodes_requeues_itself_near_its_time_limit_but_not_when_cancelled
    each_run_of_a_sweep_has_its_own_settings_and_requeues_alone
    a_cut_link_ends_the_job_naming_the_host_and_it_resumes_to_the_same_model
)

train_unbroken() {
    espalier init demo >/dev/null
    cat >config.yaml <<END
data: {train: demo/train.jsonl, dev: demo/dev.jsonl}
model: {encoder: {embedding: 16, hidden: 16, layers: 1}, span: {hidden: 16}}
train: {max_steps: 2000, batch_size: 16, threads: 1, device: cpu}
eval: {every_steps: 1000}
END
    launcher --config config.yaml --set run.dir=unbroken --workers 2 >unbroken.out 2>&1
}

# Usage: submit NAME SBATCH_ARGUMENT... Prints the job's number.
submit() {
    sbatch --parsable --output="$1.out" "${@:2}"
}

is_training() {
    [ -s "$1/metrics.jsonl" ]
}

# Usage: job_has JOB KEY=VALUE
job_has() {
    scontrol show job "$1" | tr -s ' \n' '\n' | grep -x "$2" >/dev/null
}

has_left_the_queue() {
    [ -z "$(squeue --noheader --jobs="$1")" ]
}

expect() {
    "$@" >/dev/null || fail "this is not true: $*"
}

expect_the_unbroken_model() {
    expect grep 'Resuming from step [1-9]' "$1.out"
    expect cmp unbroken/last/model.safetensors "$1/last/model.safetensors"
}

# No checkpoint falls due in a run this short, so one to resume from was saved at the signal.
a_preempted_job_is_requeued_and_ends_with_the_same_model() {
    local job
    job=$(submit preempted "$JOB_SCRIPTS/one-node.sbatch" config.yaml --set run.dir=preempted)
    eventually is_training preempted
    submit urgent --partition=urgent --nodes=2 --exclusive --wrap='sleep 2' >/dev/null
    eventually has_left_the_queue "$job"
    expect grep 'DUE TO PREEMPTION' preempted.out
    expect job_has "$job" Restarts=1
    expect job_has "$job" JobState=COMPLETED
    expect_the_unbroken_model preempted
}

a_job_on_two_nodes_requeues_itself_near_its_time_limit_but_not_when_cancelled() {
    local job
    job=$(submit endless --ntasks-per-node=1 --gpus-per-node=1 --cpus-per-task=1 \
        "$JOB_SCRIPTS/many-nodes.sbatch" config.yaml --set run.dir=endless \
        --set train.max_steps=10000000)
    eventually is_training endless
    expect job_has "$job" NumNodes=2
    # The script asks for its signal three minutes before the end.
    scontrol update JobId="$job" TimeLimit=3
    eventually job_has "$job" Restarts=1
    scontrol update JobId="$job" TimeLimit=60
    eventually grep 'Resuming from step [1-9]' endless.out
    scancel "$job"
    eventually has_left_the_queue "$job"
    expect job_has "$job" JobState=CANCELLED
    expect job_has "$job" Restarts=1
}

# With no time at all, each start takes one step.
each_run_of_a_sweep_has_its_own_settings_and_requeues_alone() {
    local job
    job=$(SWEEP_DIR=sweep submit sweep --array=0,4 "$JOB_SCRIPTS/sweep.sbatch" config.yaml \
        --set train.max_steps=2 --set run.max_minutes=0.000001)
    eventually has_left_the_queue "$job"
    for element in 0 4; do
        expect job_has "${job}_$element" JobState=COMPLETED
    done
    expect grep 'Resuming from step 1' sweep.out
    expect grep -x '  learning_rate: 0.001' sweep/rate-0.001-seed-1/config.yaml
    expect grep -x '  seed: 2' sweep/rate-0.002-seed-2/config.yaml
    expect ls sweep/rate-0.00{1-seed-1,2-seed-2}/{summary.json,tensorboard}
}

a_cut_link_ends_the_job_naming_the_host_and_it_resumes_to_the_same_model() {
    printf 'oak slots=1\nelm slots=1\n' >hostfile
    local status=0 command=(timeout 240 launcher --config config.yaml --workers --hostfile hostfile
        --set run.dir=cut --set checkpoint.every_steps=100
        --set cluster.timeout_seconds=5 --set cluster.max_restarts=0)
    "${command[@]}" >cut.out 2>&1 &
    eventually grep '"step":300,' cut/metrics.jsonl
    ./ssh-to elm ip link set wire down
    wait $! || status=$?
    expect [ $status = 1 ]
    expect grep '^error: rank 1 on elm stopped answering' cut.out
    eventually has_no_workers

    ./ssh-to elm ip link set wire up
    expect "${command[@]}" 2>>cut.out
    expect_the_unbroken_model cut
}

has_no_workers() {
    ! grep -qsx -e launcher -e mpirun /proc/[0-9]*/comm
}
