#!/bin/sh
# Reports how full the disk under a directory is. usage: disk-report.sh DIRECTORY
set -eu

echo "Run $PAPERCLIP_RUN_ID, task ${PAPERCLIP_TASK_ID:-none}"
echo "A careless script prints its secret: $REPORT_KEY"

usage=$(df -P "$1")
percent=0
for word in $usage; do
  case $word in [0-9]*%) percent=${word%\%} ;; esac
done

printf '{"summary": "The disk is %d%% full.", "resultJson": {"percentFull": %d}}\n' "$percent" "$percent" > "$PAPERCLIP_RESULT_FILE"
