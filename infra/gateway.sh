#!/usr/bin/env bash
# A gateway in a container. It is a driver of Ray's, so it needs a Ray node beside it.
set -euo pipefail

ray start --address "${LUMINAL_RAY_ADDRESS:?Set it to HOST:PORT of the Ray head}" \
    --num-cpus 0 --num-gpus 0 --object-store-memory 134217728
raylet=$(pidof -s raylet)

luminal up --host 0.0.0.0 "$@" &
gateway=$!
trap 'kill "$gateway"; wait "$gateway"; exit' TERM INT

# A node ends with its head. The container then ends too, and its supervisor starts both again.
tail --pid "$raylet" --follow /dev/null &
wait -n || true
kill "$gateway" 2>/dev/null && wait "$gateway"
exit 1
