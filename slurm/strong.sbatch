#!/bin/bash
# A strong scaling study inside one allocation.     sbatch strong.sbatch [FLAG...]
# To queue a job of its own for each node count, run the last command on a login node with --submit.
#SBATCH --job-name=strong
#SBATCH --time=01:00:00
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --mem=0
set -euo pipefail

# Load your site's MPI module and mpipca's environment here.

# No srun: the study launches every point itself. Later flags override earlier ones.
mpipca scale strong --ranks 1,2,4 --threads 1,2 --rows 1000000 --features 512 \
  -o strong "$@" -- pca -k 10 --mode regular
