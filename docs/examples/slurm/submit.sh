#!/bin/bash
# Tunes a workload on many hosts: submit.sh WORKLOAD FOLDER TASKS [OPTION OF SBATCH]...
# Every node must see FOLDER, where tunings.jsonl appears at the end, and must have fkq and fkqd on its PATH.
# Running it again resumes. It prints the ids of the array and of the job that merges.
set -euo pipefail

if [[ ! ${3:-} =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: $0 WORKLOAD FOLDER TASKS [OPTION OF SBATCH]..." >&2
  exit 2
fi
scripts=$(dirname "$(realpath "$0")")
folder=$(realpath -m "$2")
tasks=$3
mkdir -p "$folder"

# A log may be gigabytes, or still growing. Read once, it gives every task the same problems.
fkq shapes "$1" >"$folder/jobs.new"
mv "$folder/jobs.new" "$folder/jobs.jsonl"
rm -f "$folder"/shard-*.done

# The merge needs no GPU, but it does need the same partition and account.
merge_options=()
for option in "${@:4}"; do
  [[ ! $option =~ ^--(partition|account|qos|reservation)= ]] || merge_options+=("$option")
done

array=$(sbatch --parsable --array="0-$((tasks - 1))" --chdir="$folder" "${@:4}" "$scripts/tune.sbatch" "$tasks")
merge=$(sbatch --parsable --dependency="afterany:${array%;*}" --chdir="$folder" "${merge_options[@]}" \
  "$scripts/merge.sbatch" "$tasks")
echo "${array%;*} ${merge%;*}"
