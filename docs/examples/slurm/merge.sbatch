#!/bin/bash
# Joins the exports of an array's tasks: merge.sbatch TASKS. It fails if one did not finish, but keeps what that saved.
#SBATCH --job-name=fkq-merge
#SBATCH --output=merge.log
set -euo pipefail

status=0
for ((task = 0; task < $1; task++)); do
  if [[ -e shard-$task.jsonl ]]; then cat "shard-$task.jsonl"; fi
  if [[ ! -e shard-$task.done ]]; then
    echo "task $task did not tune all its problems: see shard-$task.log" >&2
    status=1
  fi
done >tunings.new
mv tunings.new tunings.jsonl
echo "$(wc -l <tunings.jsonl) choices are in $PWD/tunings.jsonl"
exit "$status"
