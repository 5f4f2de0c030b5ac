#!/bin/bash
# PCA of all the rows behind a folder of summaries; see summarize.sbatch. It reads no data.
#SBATCH --job-name=merge
#SBATCH --time=00:10:00
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --threads-per-core=1
#SBATCH --mem-per-cpu=1G
set -euo pipefail

# Load mpipca's environment here. One process needs no MPI.

mpipca pca "${1:?name the folder of summaries}"/*.h5 -k 10 -o model.h5
