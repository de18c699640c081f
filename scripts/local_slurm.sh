#!/usr/bin/env bash
# Runs a command beside a throwaway Slurm of two nodes on this machine, and then stops that Slurm.
#
#   scripts/local_slurm.sh .venv/bin/pytest tests/sweeps/test_real_slurm.py
#
# Needs root, and Debian's slurm-wlm, munge and iproute2. Jobs in the partition "urgent" pre-empt
# those in the default one, "spare". Each node has two GPUs, which are copies of /dev/null.
set -euo pipefail

# srun listens on every interface whatever the config says, so leave it none but loopback.
if [[ -z ${LOCANT_LOCAL_SLURM:-} ]]; then
    LOCANT_LOCAL_SLURM=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # glibc resolves no name while 127.0.0.1 is the only address

top=$(mktemp -d)
chmod 755 "$top"
export SLURM_CONF=$top/slurm.conf
daemons=()

stop() {
    if ((${#daemons[@]} == 4)); then
        scancel --user root || true
        for _ in {1..60}; do [[ -n $(squeue --noheader) ]] && sleep 1 || break; done
    fi
    kill "${daemons[@]}" || true
    wait
    rm -rf "$top"
}
trap stop EXIT

cat >"$SLURM_CONF" <<EOF
ClusterName=locant
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$top/munge.socket,cred_expire=10
StateSaveLocation=$top/state
SlurmdSpoolDir=$top/spool-%n
SlurmctldPidFile=$top/slurmctld.pid
SlurmdPidFile=$top/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
GresTypes=gpu
# JAX looks for its coordinator under the first node's name.
NodeName=127.0.0.[1-2] NodeAddr=127.0.0.1,127.0.0.1 Port=[6820-6821] CPUs=2 Gres=gpu:2
PartitionName=spare Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
EOF
echo "Name=gpu Flags=nvidia_gpu_env File=$top/gpu[0-1]" >"$top/gres.conf"
for gpu in "$top"/gpu{0,1}; do mknod "$gpu" c 1 3; done
mkdir "$top/state" "$top"/spool-127.0.0.{1,2}
mungekey --create --keyfile "$top/munge.key"

munged --foreground --socket "$top/munge.socket" --key-file "$top/munge.key" \
    --pid-file "$top/munged.pid" --seed-file "$top/munged.seed" &>"$top/munged.log" &
daemons+=($!)
for _ in {1..30}; do [[ -S $top/munge.socket ]] && break || sleep 1; done
slurmctld -D &>"$top/slurmctld.log" &
daemons+=($!)
for node in 127.0.0.{1,2}; do
    slurmd -D -N $node &>"$top/slurmd-$node.log" &
    daemons+=($!)
done

for _ in {1..30}; do
    if [[ $(sinfo --noheader --partition spare --format %D%t) == 2idle ]]; then
        "$@"
        exit
    fi
    sleep 1
done
echo "Slurm did not start:" >&2
tail "$top"/*.log >&2
exit 1
