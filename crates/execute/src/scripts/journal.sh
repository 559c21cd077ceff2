#!/bin/sh
# UNIT SINCE: prints what it has logged since that second, and for no more than five minutes.
lately=$(($(date +%s) - 300))
journalctl --sync
journalctl -q --no-pager -o cat -u "$1" --since "@$(($2 > lately ? $2 : lately))" -n 400
