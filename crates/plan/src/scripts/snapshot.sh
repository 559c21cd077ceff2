#!/bin/sh
# ETCDCTL ENDPOINT FOLDER PREFIX KEEP: saves a snapshot, prints its path, and keeps the newest KEEP of that prefix.
set -eu
umask 077
pki=/etc/kubernetes/pki/etcd
file=$3/$4-$(date -u +%Y%m%dT%H%M%SZ).db
mkdir -p "$3"
rm -f "$3/$4"-*.db.part
"$1" --endpoints "$2" --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key \
  snapshot save "$file" >&2
printf '%s\n' "$3/$4"-*.db | head -n "-$5" | while read -r old; do rm -f "$old"; done
echo "$file"
