#!/bin/bash
# Runs job.sbatch as one segment of a run, and writes down how it ended: Slurm forgets a finished
# job within minutes, and not every site keeps accounts.
# Usage: segment.sh NUMBER TIMEOUT [COMMAND THAT SUCCEEDS IF THE RUN IS FINISHED...]

folder=$(dirname "$0")
number=$1
limit=$2
shift 2
[[ -e $folder/stop ]] && exit 0

record() {
  printf '{"format_version": 1, "job": "%s"%s}\n' "$SLURM_JOB_ID" "$1" >"$folder/.$number" &&
    mv "$folder/.$number" "$folder/segment-$number"
}

# An sbatch that timed out was repeated, and both may have been queued. Only one trains.
mkdir "$folder/claim-$number" 2>/dev/null || { [[ -d $folder/claim-$number ]]; exit; }
record "" || exit 1
# From Slurm 22.05 to 23.02, srun does not take this from the job.
[[ $SLURM_CPUS_PER_TASK ]] && export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
signalled=
trap 'signalled=yes; kill -TERM "$child" 2>/dev/null' TERM INT
timeout --kill-after=10 "$limit" bash "$folder/job.sbatch" &
child=$!
wait "$child"
code=$?
# A signal ends the wait, but the trainer may still be saving.
[[ $signalled ]] && wait

# At the start of a GraceTime only the tasks are signalled, and they may exit with any status.
was_preempted() {
  SLURM_TIME_FORMAT=standard timeout 60 squeue --jobs="$SLURM_JOB_ID" --Format=PreemptTime \
    2>/dev/null | grep --quiet '^[0-9]'
}

if was_preempted; then
  ending=preempted
elif [[ $signalled ]]; then
  ending=cancelled
elif [[ $limit != 0 && ($code == 124 || $code == 137) && $SECONDS -ge ${limit%.*} ]]; then
  ending=timeout
else
  ending=exit
fi
record ", \"ending\": \"$ending\", \"code\": $code, \"seconds\": $SECONDS"

# After a crash or the last step, the later segments would hold GPUs for nothing.
if [[ $ending == exit && $# -gt 0 ]] && { [[ $code != 0 ]] || "$@"; }; then
  echo "segment $number" >"$folder/stop"
  scancel --state=PENDING --name="$SLURM_JOB_NAME"
fi
exit "$code"
