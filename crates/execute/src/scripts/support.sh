#!/bin/sh
# UNIT...: prints what helps to find a fault. It reads no key, config or environment.
show() {
  printf '\n$ %s\n' "$*"
  timeout 30 "$@" 2>&1
}
show uname -a
show cat /etc/os-release /proc/loadavg /proc/meminfo
show df -h
show ip address
show ip route
show ss -ltn
show systemctl --no-pager --failed
show journalctl --no-pager -k -n 200
for unit; do show journalctl --no-pager -o short-iso -u "$unit" -n 2000; done
exit 0
