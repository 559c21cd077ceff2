#!/bin/sh
# Prints what inventories' templates ask of a host, as `key value`.
echo "uname $(uname -nm)"
echo "route4 $(ip -o -4 route get 192.0.2.1 2>/dev/null)"
echo "route6 $(ip -o -6 route get 2001:db8::1 2>/dev/null)"
ip -o address show scope global | sed 's/^/address /'
grep -H . /sys/class/net/*/mtu | sed 's/^/mtu /'
echo "processors $(nproc)"
sed -n 's/^MemTotal: */memory /p' /proc/meminfo
sed -n 's/^\(ID\|ID_LIKE\|NAME\|VERSION_ID\|VERSION_CODENAME\)="\?\([^"]*\)"\?/\1 \2/p' /etc/os-release
