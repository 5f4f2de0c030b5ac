#!/bin/bash
# k-means with one rank a core, then each row's cluster.     sbatch kmeans.sbatch scores.h5
#SBATCH --job-name=kmeans
#SBATCH --time=00:30:00
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --threads-per-core=1
#SBATCH --mem-per-cpu=1G
set -euo pipefail

# Load your site's MPI module and mpipca's environment here.
if scontrol show config | grep -E '^MpiDefault *= *(none|.null.)' >/dev/null; then # the site chose no plugin
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} # pmix for Open MPI
fi

srun -K mpipca kmeans "$@" -k 8 -o clusters.h5 --json kmeans.json
srun -K mpipca transform clusters.h5 "$@" -o assignments.h5
