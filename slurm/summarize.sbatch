#!/bin/bash
# One summary for each input, as a job array; merge.sbatch then fits them all.
#   parts=$(sbatch --parsable --array=1-3 summarize.sbatch 2022.h5 2023.h5 2024.h5)
#   sbatch --dependency=afterok:$parts merge.sbatch summaries
#SBATCH --job-name=summarize
#SBATCH --time=00:30:00
#SBATCH --nodes=1
#SBATCH --ntasks=2
#SBATCH --threads-per-core=1
#SBATCH --mem-per-cpu=1G
set -euo pipefail

# Load your site's MPI module and mpipca's environment here.
if scontrol show config | grep -E '^MpiDefault *= *(none|.null.)' >/dev/null; then # the site chose no plugin
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} # pmix for Open MPI
fi

if ((SLURM_ARRAY_TASK_MAX < $# && SLURM_ARRAY_TASK_ID == SLURM_ARRAY_TASK_MAX)); then
  echo "--array ends at $SLURM_ARRAY_TASK_MAX, but there are $# inputs. Give --array=1-$#." >&2
  exit 2
fi
mkdir -p summaries
srun -K mpipca summarize "${!SLURM_ARRAY_TASK_ID}" -o "summaries/$SLURM_ARRAY_TASK_ID.h5"
