#!/bin/bash
# Runs on each node of a job: joins them into one Ray cluster, and runs the driver on the first.
# The nodes meet through files, in a folder of this job's own.
# Usage: ray_node.sh COMMAND...

meeting=$(dirname "$0")/ray-$SLURM_JOB_ID
log=$meeting/node-$SLURM_NODEID.log
host=$(uname -n) # HOSTNAME is inherited from the first node.
port=$((6380 + SLURM_JOB_ID % 1000))
mkdir -p "$meeting" && : >"$log" || exit 1
# `ray start` leaves its address in this folder, where it would mislead the node's next job.
temporary=${RAY_TMPDIR:-${TMPDIR:-/tmp}}
((${#temporary} < 30)) || temporary=/tmp # Ray's sockets need a short path.
mkdir -p "$temporary" && RAY_TMPDIR=$(mktemp -d "$temporary/cv-XXXXXX") || exit 1
export RAY_TMPDIR

while_ray_runs_await() {
  until "$@"; do
    if ! kill -0 "$ray" 2>/dev/null; then
      [[ -e $meeting/done ]] && exit 0
      echo "Ray ended on $host:"
      tail -n 20 "$log"
      exit 1
    fi
    sleep 0.5
  done
}

# Ray logs to the node's own disk, which is out of reach once the job has ended.
keep_ray_logs() {
  local logs
  logs=$(ps -ww -o args= --ppid "$ray" 2>/dev/null | sed -n 's/.*--log_dir=\([^ ]*\).*/\1/p')
  [[ $logs ]] || return
  find "${logs%%$'\n'*}" -maxdepth 1 -size +0 \
    \( -name 'raylet.*' -o -name 'gcs_server.*' -o -name 'worker-*.err' \) \
    -exec tail --verbose --lines=200 {} + | head --bytes=4M >>"$log"
}

start_ray() {
  ray start --block --disable-usage-stats "$@" >>"$log" 2>&1 &
  ray=$!
  # Not `ray stop`, which would also end the Ray of other jobs on this node.
  trap 'keep_ray_logs; kill "$ray" 2>/dev/null; wait "$ray"; rm -rf "$RAY_TMPDIR"' EXIT
  while_ray_runs_await grep --quiet "Ray runtime started" "$log"
  echo "$host" >"$meeting/.$SLURM_NODEID"
  mv "$meeting/.$SLURM_NODEID" "$meeting/up-$SLURM_NODEID"
}

# Whoever can reach Ray's ports can run code as us, so the job gets a token of its own.
authenticate() {
  [[ $RAY_AUTH_MODE ]] || export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$(<"$meeting/token")"
}

if [[ $SLURM_NODEID != 0 ]]; then
  until [[ -e $meeting/up-0 ]]; do sleep 0.5; done
  authenticate
  start_ray --address="$(<"$meeting/up-0"):$port"
  while_ray_runs_await test -e "$meeting/done"
  exit 0
fi

(umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$meeting/token")
authenticate
start_ray --head --port="$port"
for ((node = 1; node < SLURM_JOB_NUM_NODES; node++)); do
  while_ray_runs_await test -e "$meeting/up-$node"
done
RAY_ADDRESS=$host:$port "$@"
code=$?
touch "$meeting/done"
rm -f "$meeting/token"
exit "$code"
