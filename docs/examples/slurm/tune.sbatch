#!/bin/bash
# One task of the array: tune.sbatch TASKS. It tunes its shard of jobs.jsonl in a daemon of its own, whose stores lie on
# the node, since RocksDB and SQLite do not belong on a network file system. Only exports reach the shared folder, each
# whole or not at all, so the task may be killed at any moment and requeued on any node.
#SBATCH --job-name=fkq-tune
#SBATCH --output=shard-%a.log
#SBATCH --open-mode=append
#SBATCH --requeue
set -euo pipefail

shard=shard-$SLURM_ARRAY_TASK_ID
read -ra tune_options <<<"${FKQ_TUNE_OPTIONS:-}"
rm -f "$shard.done"

scratch=$(mktemp -d)
export FKQ_SOCKET=$scratch/fkqd.sock
fkqd --socket "$FKQ_SOCKET" --state-dir "$scratch/state" --devices "${FKQ_DEVICES:-auto}" &
daemon=$!
trap 'kill $(jobs -p) 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
until fkq status >/dev/null 2>&1; do
  kill -0 "$daemon"
  sleep 0.1
done

save() {
  fkq tunings export >"$shard.new"
  mv "$shard.new" "$shard.jsonl"
}

# What an earlier run saved is checked here, but not searched again.
if [[ -s $shard.jsonl ]]; then fkq tunings import "$shard.jsonl"; fi

fkq tune --shard "$SLURM_ARRAY_TASK_ID/$1" "${tune_options[@]}" jobs.jsonl &
tuner=$!
saved_at=$SECONDS
while kill -0 "$tuner" 2>/dev/null; do
  sleep 0.2
  if ((SECONDS - saved_at >= ${FKQ_SAVE_SECONDS:-30})); then
    save
    saved_at=$SECONDS
  fi
done
status=0
wait "$tuner" || status=$?
save
if ((status == 0)); then touch "$shard.done"; fi
exit "$status"
