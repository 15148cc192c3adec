#!/bin/sh
# Loads one day's orders, which are made up. BROKEN_DAY stands for a day that the source lacks.
set -eu
day=$PAPERCLIP_PARAM_DAY
case $day in [0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]) ;; *) echo "The parameter day must be like 2030-01-08." >&2; exit 2 ;; esac
if [ "$day" = "${BROKEN_DAY-}" ]; then
  echo "The source has no export for $day." >&2
  exit 1
fi

file=$PAPERCLIP_OUTPUT_DIR/orders-$day.csv
printf 'day,item,quantity\n%s,Desk lamp,2\n%s,Chair,1\n' "$day" "$day" > "$file"
printf '{"summary": "Loaded 2 orders of %s.", "resultJson": {"rows": 2}}\n' "$day"
