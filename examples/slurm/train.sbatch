#!/bin/bash
#SBATCH --job-name=llama
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8

# The job's name, its run and each rank come from Slurm.
export VRAMSCOPE_SERVER=${VRAMSCOPE_SERVER:-aggregator.example.org:7410}
export VRAMSCOPE_TOKEN_FILE=$HOME/.config/vramscope/ingest-token

srun vramscope run -- python train.py
status=$?

# Whatever could not be sent waits on its node. This sends it, if the aggregator is back.
srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 vramscope deliver
exit $status
