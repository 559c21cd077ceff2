#!/bin/sh
# URL AUTHORITY CERTIFICATE KEY [UNIT]: succeeds if this host's API server is ready, and the unit runs.
set -eu
[ $# -lt 5 ] || systemctl --quiet is-active "$5"
exec curl --disable --silent --fail --noproxy '*' --max-time 2 --output /dev/null \
  --cacert "$2" --cert "$3" --key "$4" "$1"
