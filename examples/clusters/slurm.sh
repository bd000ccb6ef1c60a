#!/bin/bash
# Starts Ray on the job's nodes, and trains on it. The arguments are those of `agentgym train`.
# Submit it from a shared disk, with AgentGym's virtual environment active:
#
#   sbatch slurm.sh quickstart cluster.ranks=8 cluster.workers=8 --out runs/big --resume
#
# With --resume, a run that has no checkpoint yet starts anew. This starts no vLLM: list your servers
# in vllm.urls. A job of one node, such as a recipe for 8 GPUs, needs only `agentgym train`.
#
#SBATCH --job-name=agentgym
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
# Ten minutes before the time is up, the trainer alone is told to save and stop.
#SBATCH --signal=B:TERM@600

set -euo pipefail
set -m # Each srun gets a process group of its own, so that Ray outlives a signal to the trainer's.

# Ray runs whatever it is sent, and other users can reach these nodes.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=6379
address=${nodes[0]}:$port

start_ray() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" \
    python -m agentgym_train.cluster.start --block "${@:2}" &
}

start_ray "${nodes[0]}" --head --port=$port
head=$!
until ray health-check --address="$address" 2>/dev/null; do
  kill -0 $head 2>/dev/null || { echo "Ray's head did not start." >&2; exit 1; }
  sleep 2
done
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done

# Slurm ends Ray's steps when this ends.
exec agentgym train "$@" cluster.address="$address" cluster.nodes=${#nodes[@]}
