#!/bin/sh
# DATA_FOLDER: puts the restored data in place. What was there is kept beside it.
set -eu
[ ! -e "$1/member" ] || mv "$1/member" "$1/before-restore-$(date -u +%Y%m%dT%H%M%S.%NZ)"
mv "$1/restored/member" "$1/member"
rmdir "$1/restored"
sync -f "$1"
# From here on the cluster has data to lose.
mkdir -p /var/lib/keelson/started
: >/var/lib/keelson/started/etcd.service
