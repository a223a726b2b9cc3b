#!/usr/bin/env bash
# Records its arguments, each ended by NUL and the call by \1. Runs what `exec` or
# `--command` would.
printf '%s\0' ${CARGO_GPU_SNAPSHOT:+"($CARGO_GPU_SNAPSHOT)"} "$@" >> "$RUNNER_TEMP/calls"
printf '\1' >> "$RUNNER_TEMP/calls"
if [[ -n $RUNPOD_API_KEY ]]; then
  echo "$1" >> "$RUNNER_TEMP/given-the-key"
fi
if [[ $1 == exec && $4 == -- ]]; then
  exec "${@:5}"
fi
for word in "$@"; do
  if [[ $word == --command=* ]]; then
    exec bash -e -o pipefail -c "${word#--command=}"
  fi
done
