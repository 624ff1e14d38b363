#!/bin/bash
# One job on many nodes. Each installs on its own disk, and they check each other before training:
#   sbatch --nodes=4 --gpus-per-node=8 slurm_nodes.sh /shared/bundle train.py
#SBATCH --ntasks-per-node=1
set -euo pipefail

on_each_node() {
  set -euo pipefail
  local first_node=$1 bundle=$2 port=$((20000 + SLURM_JOB_ID % 5000 * 2))
  shift 2
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  sh "$bundle/install.sh" --venv "$work/env" --cache-dir "$work" --python-dir "$work/python"

  local torchrun=("$work/env/bin/torchrun" --nproc-per-node=auto --nnodes="$SLURM_NNODES"
    --node-rank="$SLURM_NODEID" --master-addr="$first_node")
  export PATH="$work/env/bin:$PATH"
  "${torchrun[@]}" --master-port="$port" -m studio_runtime.cluster
  "${torchrun[@]}" --master-port="$((port + 1))" "$@"
}
export -f on_each_node

# This script itself runs on the job's first node.
srun --kill-on-bad-exit=1 bash -c 'on_each_node "$@"' bash "${MASTER_ADDR:-$(hostname)}" "$@"
