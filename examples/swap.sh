#!/bin/sh
# Upgrades the plugin under a host that keeps running, and rolls it back. Needs Go.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'exec 3>&-; wait; rm -rf "$work"' EXIT

go build -ldflags -w -o "$work/" ./cmd/adapter-host ./examples/go-host
for version in 1.0.0 1.1.0; do
  go build -ldflags "-w -X main.version=$version" -o "$work/$version" ./cmd/paperclip-adapter-process
done
manage() {
  echo "\$ adapter-host $*"
  (cd "$work" && ./adapter-host --dir adapters "$@" > /dev/null)
}

mkfifo "$work/configs" "$work/results"
"$work/go-host" -dir "$work/adapters" < "$work/configs" > "$work/results" &
exec 3> "$work/configs" 4< "$work/results"

# Does runs on the live host until one is served by the given version.
run_until() {
  while echo '{"command": "sleep", "args": [0.1]}' >&3 && read -r result <&4; do
    case $result in *errorCode*) echo "$result" >&2; exit 1 ;; esac
    served=${result#*\"adapterVersion\":\"}
    served=${served%%\"*}
    echo "  host $! ran a job on $served"
    [ "$served" != "$1" ] || return 0
  done
  exit 1
}

manage install 1.0.0
run_until 1.0.0
manage install 1.1.0
run_until 1.1.0
manage use process 1.0.0
run_until 1.0.0
