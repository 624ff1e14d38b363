#!/bin/bash
# An array of independent jobs, each with its own venv on its node's disk:
#   sbatch --array=0-7 --gpus-per-node=1 slurm_array.sh /shared/bundle train.py
set -euo pipefail
bundle=$1
shift

# No other task, array or user gets this folder, and it goes when the task ends.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sh "$bundle/install.sh" --venv "$work/env" --cache-dir "$work" --python-dir "$work/python" \
  run torchrun --standalone --nproc-per-node=auto "$@"
