#!/usr/bin/env bash
# Usage: local_slurm.sh SBATCH-ARGUMENT...
# Runs one job under a one-node Slurm whose configuration, state and logs are in the current folder, and
# exits with the job's code. Its four GPUs are empty files. Needs root, in new network and PID namespaces:
# the first has only loopback, and the second ends every daemon when this script ends.
set -euo pipefail
[ $$ = 1 ] && [ "$(ip -o link | wc -l)" = 1 ] || { echo "needs new network and PID namespaces" >&2; exit 2; }
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With only 127.0.0.1, glibc tells Slurm that there is no IPv4.

export SLURM_CONF=$PWD/slurm.conf
mkdir state spool
touch gpu{0..3}
echo "Name=gpu File=$PWD/gpu[0-3]" > gres.conf
cat > slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000 Gres=gpu:4
PartitionName=all Nodes=localhost Default=YES
CONF

mungekey --create --keyfile="$PWD/munge.key"
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munged.pid" --seed-file="$PWD/munged.seed" --log-file="$PWD/munged.log"
slurmctld -D 2> /dev/null &
slurmd -D -N localhost 2> /dev/null &
timeout 120 sh -c 'until [ "$(sinfo --noheader --format=%t)" = idle ]; do sleep 0.5; done'

status=0
sbatch --wait --output=job.log "$@" || status=$?
scontrol show job > job.txt
exit $status
