#!/bin/sh
# ETCDUTL DATA_FOLDER FLAG...: makes a member's data from the snapshot on standard input, beside the live data.
set -eu
umask 077
etcdutl=$1 data=$2
shift 2
mkdir -p "$data"
rm -rf "$data/restored"
trap 'rm -f "$data/restoring.db"' EXIT
cat >"$data/restoring.db"
# Watchers remember the old revision. A higher one that is marked as compacted makes them list again.
"$etcdutl" snapshot restore "$data/restoring.db" --data-dir "$data/restored" --bump-revision 1000000000 --mark-compacted "$@"
