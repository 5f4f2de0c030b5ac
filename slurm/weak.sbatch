#!/bin/bash
# A weak scaling study inside one allocation.     sbatch weak.sbatch [FLAG...]
# To queue a job of its own for each node count, run the last command on a login node with --submit.
#SBATCH --job-name=weak
#SBATCH --time=01:00:00
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

# Load your site's MPI module and mpipca's environment here.

# No srun: the study launches every point itself. --tol 0 gives all points the same number of steps.
mpipca scale weak --ranks 1,2,4,8 --rows-per-core 250000 --features 64 \
  -o weak "$@" -- kmeans -k 50 --mode lloyd --max-iter 10 --tol 0
