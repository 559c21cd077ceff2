#!/bin/sh
# URL AUTHORITY CERTIFICATE KEY [DIRECTORY]: succeeds if this host's API server is ready, and the balancer's directory is
# there, which systemd removes when the balancer stops.
set -eu
[ $# -lt 5 ] || [ -d "$5" ]
exec curl --disable --silent --fail --noproxy '*' --max-time 2 --output /dev/null \
  --cacert "$2" --cert "$3" --key "$4" "$1"
