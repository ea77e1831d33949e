# shellcheck shell=bash
# Two hosts, oak and elm, that share files and talk over one link; and SLURM on both. We are on oak.

# Usage: eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "this never came true: $*"
        sleep 0.2
    done
}

fail() {
    echo "error: $*" >&2
    exit 1
}

make_hosts() {
    hostname oak
    printf '127.0.0.1 localhost\n10.0.0.1 oak\n10.0.0.2 elm\n' >hosts
    mount --bind hosts /etc/hosts
    touch elm.net elm.uts
    unshare --net=elm.net --uts=elm.uts hostname elm
    # Takes the place of ssh, and like it passes on none of the environment.
    cat >ssh-to <<END
#!/bin/sh
host=\$1 && shift
exec nsenter --net="$WORK/\$host.net" --uts="$WORK/\$host.uts" env -i PATH="$PATH" sh -c "\$*"
END
    chmod +x ssh-to
    export OMPI_MCA_plm_rsh_agent=$WORK/ssh-to

    ip link add wire type veth peer name wire netns "$WORK/elm.net"
    ip address add 10.0.0.1/24 dev wire
    ip link set lo up
    ip link set wire up
    ./ssh-to elm 'ip address add 10.0.0.2/24 dev wire && ip link set lo up && ip link set wire up'
}

start_slurm() {
    mkdir state {spool,tmp}-{oak,elm}
    export SLURM_CONF=$WORK/slurm.conf
    echo CgroupPlugin=cgroup/v1 >cgroup.conf
    cat >slurm.conf <<END
ClusterName=grove
SlurmctldHost=oak
SlurmUser=root
AuthInfo=socket=$WORK/munge.sock,cred_expire=5
StateSaveLocation=$WORK/state
SlurmdSpoolDir=$WORK/spool-%n
TmpFS=$WORK/tmp-%n
SlurmctldPidFile=$WORK/slurmctld.pid
SlurmdPidFile=$WORK/slurmd-%n.pid
SlurmctldLogFile=$WORK/slurmctld.log
SlurmdLogFile=$WORK/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
GresTypes=gpu
NodeName=oak,elm CPUs=2 RealMemory=16384 Gres=gpu:1
PartitionName=spare Nodes=ALL PriorityTier=1 Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
END
    # A GPU in name only, so that SLURM accepts a script that asks for some.
    echo Name=gpu File=/dev/null >gres.conf
    head -c 128 /dev/urandom >munge.key
    chmod 600 munge.key
    munged --force --key-file=munge.key --socket="$WORK/munge.sock" --pid-file="$WORK/munge.pid" \
        --seed-file="$WORK/munge.seed" --log-file="$WORK/munge.log" 2>/dev/null
    slurmctld -c
    slurmd -N oak
    ./ssh-to elm SLURM_CONF="$SLURM_CONF" slurmd -N elm
    eventually are_nodes_idle
}

are_nodes_idle() {
    [ "$(sinfo --noheader --partition=spare --format='%D %t')" = "2 idle" ]
}
