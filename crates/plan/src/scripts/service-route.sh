#!/bin/sh
# [RANGE INTERFACE SOURCE]...: makes these the routes to Services on a host with no default route.
set -eu
protocol=76 # marks them as Keelson's
for family in 4 6; do ip -$family route flush proto $protocol 2>/dev/null || true; done
while [ $# -gt 0 ]; do
  # A route of the user's own to the same range wins.
  ip route replace "$1" dev "$2" src "$3" proto $protocol metric 65535
  shift 3
done
