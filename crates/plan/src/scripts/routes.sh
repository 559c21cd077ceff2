#!/bin/sh
# TABLE OWN_RANGES POD_RANGE...: routes each other node's pods, and masquerades what leaves the pod ranges.
set -eu
table=$1 own=$2
shift 2
protocol=75 # marks these routes as Keelson's
for pods; do
  case $pods in *:*) version=6 family=ip6 ;; *) version=4 family=ip ;; esac
  {
    ip -$version route show proto $protocol | while read -r range _; do
      grep -q "^$range " "$table" || echo "route del $range proto $protocol"
    done
    while read -r range via; do
      case " $own # " in *" $range "*) continue ;; esac
      case $version$range in 4*.* | 6*:*) echo "route replace $range via $via proto $protocol" ;; esac
    done <"$table"
  } | ip -$version -batch -
  nft -f - <<END
add table $family keelson
flush table $family keelson
add chain $family keelson egress { type nat hook postrouting priority 101; }
add rule $family keelson egress $family saddr $pods $family daddr != $pods masquerade
END
done
