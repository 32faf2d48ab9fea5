#!/usr/bin/env bash
# Starts Ray on the allocation and runs one job. From an environment that has contrast-icl[gpu]:
#   sbatch cluster/deploy/slurm.sbatch JOB --out DIR
# DIR is on a file system that all nodes share. A requeued job resumes.
# The nodes need NVIDIA's driver 580 or newer.
#SBATCH --job-name=contrast-icl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=6G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# Other users can reach these nodes' ports.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
head=$SLURMD_NODENAME  # This script's node, which has the folder made below.
address=$head:$port

# Without this file in its HOME, Ray's head asks the clouds' metadata addresses where it runs.
# That node's workers inherit this HOME, so it links to the tokens, settings and caches in the real one.
head_home=$(mktemp -d)
echo '{}' > "$head_home/ray_bootstrap_config.yaml"
mkdir -p "$HOME/.cache"
find "$HOME/" -mindepth 1 -maxdepth 1 ! -name ray_bootstrap_config.yaml -exec ln -s -t "$head_home" {} +

steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true; rm -rf "$head_home"' EXIT
start() {
    # By default Ray sizes its object store by the node's memory, of which the job may have only a part.
    srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
        --object-store-memory=$((2 << 30)) "${@:2}" &
    steps+=($!)
}
HOME=$head_home start "$head" --head --port="$port" --include-dashboard=false
for node in "${nodes[@]}"; do
    [ "$node" = "$head" ] || start "$node" --address="$address"
done

# A job sizes its pools by the nodes that it finds.
timeout 600 python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

contrast-icl run "$@" --address "$address"
