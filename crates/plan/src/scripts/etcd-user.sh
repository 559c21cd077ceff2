#!/bin/sh
# [KEYS DATA]: makes the user etcd, or gives it the keys in one directory and all of the other.
set -eu
if [ $# = 0 ]; then
  getent group etcd >/dev/null || groupadd --system etcd
  id etcd >/dev/null 2>&1 || useradd --system --gid etcd --no-create-home --home-dir / --shell /bin/false etcd
  exit
fi
chown etcd "$1"/*.key
mkdir -p "$2"
chown -R etcd:etcd "$2/"
chmod 700 "$2"
