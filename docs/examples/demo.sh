#!/usr/bin/env bash
# A tour of fkq, on a daemon of its own that leaves nothing behind. `./dev demo` builds fkq and runs this.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

scratch=$(mktemp -d)
export FKQ_SOCKET=$scratch/fkqd.sock
daemon=

start_daemon() {
  fkqd --socket "$FKQ_SOCKET" --state-dir "$scratch/state" 2>>"$scratch/log" &
  daemon=$!
  until fkq status &>/dev/null; do
    kill -0 "$daemon" 2>/dev/null || { cat "$scratch/log" && exit 1; }
    sleep 0.05
  done
}

stop_daemon() {
  kill "$daemon" 2>/dev/null || true
  wait
}

show() {
  printf '\n# %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

trap 'stop_daemon; rm -rf "$scratch"' EXIT
start_daemon
cat "$scratch/log"

show "A product, written out." fkq submit gemm --a '[[1,2],[3,4]]' --b '[[5,6],[7,8]]' --tune off --print
show "A convolution into a file, compared with float64." \
  fkq submit conv --x 1x3x32x32 --w 8x3x3x3 --padding same --tune off --out "$scratch/y.npy" --check
show "Layers of real models. Each is searched first." fkq submit jobs.jsonl

stop_daemon
start_daemon
show "After a restart, the choices are still there." fkq submit jobs.jsonl
show "The stored choices." fkq tunings list
key=$(fkq --json submit jobs.jsonl | sed -n '1s/.*"key": "\([0-9a-f]*\)".*/\1/p')
show "Why the first one won." fkq tunings show "$key"
