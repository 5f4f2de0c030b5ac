#!/bin/bash
# A fit that outlives its time limit: it saves a checkpoint and queues itself again.
#   sbatch requeue.sbatch data.h5
#SBATCH --job-name=long-pca
#SBATCH --time=04:00:00
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --threads-per-core=1
#SBATCH --mem-per-cpu=1G
set -uo pipefail

# Load your site's MPI module and mpipca's environment here.
if scontrol show config | grep -E '^MpiDefault *= *(none|.null.)' >/dev/null; then # the site chose no plugin
  export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} # pmix for Open MPI
fi

# After a hard kill, MPICH can trip over the shared memory of the earlier step with the same number.
if ((${SLURM_RESTART_COUNT:-0})); then srun true; fi

# --wait ends the job when one rank is killed. -K would too, but could turn status 75 into a kill.
srun --kill-on-bad-exit=0 --wait=60 \
  mpipca pca -k 10 -o model.h5 --json pca.json --checkpoint fit.checkpoint.h5 "$@"
status=$?

if ((status == 75)); then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
