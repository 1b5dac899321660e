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

record "" || exit 1
signalled=
trap 'signalled=yes; kill -TERM "$child" 2>/dev/null' TERM INT
timeout --kill-after=10 "$limit" bash "$folder/job.sbatch" &
child=$!
wait "$child"
code=$?
# A signal ends the wait, but the trainer may still be saving.
[[ $signalled ]] && wait

if [[ $signalled ]]; then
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
