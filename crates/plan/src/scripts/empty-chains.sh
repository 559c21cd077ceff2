#!/bin/sh
# kube-proxy empties a chain that it no longer needs, and deletes it only later. Since 1.33, one that starts in
# between takes the empty chain for a finished one, and that Service stays dead. This deletes such chains first.
for family in ip ip6; do
  nft list table $family kube-proxy 2>/dev/null | sed -n '/^\tchain \(endpoint\|service\)-/{N;s/^\tchain \(.*\) {\n\t}$/\1/p}' |
    while read -r chain; do
      # If it is in use again already, only a fresh table mends it.
      nft delete chain $family kube-proxy "$chain" 2>/dev/null || { nft delete table $family kube-proxy && break; }
    done
done
