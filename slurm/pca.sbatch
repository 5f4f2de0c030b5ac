#!/bin/bash
# PCA on ranks x threads, then the scores.     sbatch pca.sbatch data.h5
#SBATCH --job-name=pca
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --threads-per-core=1
#SBATCH --mem-per-cpu=1G
set -euo pipefail

# Load your site's MPI module and mpipca's environment here.
if scontrol show config | grep -E '^MpiDefault *= *(none|.null.)' >/dev/null; then # the site chose no plugin
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} # pmix for Open MPI
fi

# Some versions of srun do not inherit --cpus-per-task. -K ends the job when one rank is killed.
run() { srun -K --cpus-per-task="$SLURM_CPUS_PER_TASK" mpipca "$@" --threads "$SLURM_CPUS_PER_TASK"; }

run pca "$@" -k 10 -o model.h5 --json pca.json
run transform model.h5 "$@" -o scores.h5
