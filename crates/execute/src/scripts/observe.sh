#!/bin/sh
# COMMANDS PACKAGES MODULES SYSCTLS PATHS FILES UNITS DISKS, two values for `in_force`, and LISTINGS.
# The lists have spaces between.
# Prints one line of base64: facts as `key value`, each section after a line `[name]`, then the files' contents.
# shellcheck disable=SC2086 # the lists are meant to be split
state=/var/lib/keelson

report() {
  managed=$(cat $state/files 2>/dev/null)
  read -r machine_id 2>/dev/null </etc/machine-id
  echo "machine-id ${machine_id:-}"
  echo "uname $(uname -nm)"
  echo "time $(date +%s)"
  read -r _ memory _ </proc/meminfo
  echo "size $(nproc) ${memory:-0}"
  [ ! -e /sys/fs/cgroup/cgroup.controllers ] || echo cgroup-v2
  if { read -r _ && read -r _; } </proc/swaps; then echo swap; fi
  while read -r key value; do [ "$key" != CapBnd: ] || echo "capabilities $value"; done </proc/self/status
  for name in $1; do ! command -v $name >/dev/null || echo "command $name"; done
  for name in $2; do
    if dpkg-query -Wf '${Status}' $name 2>/dev/null | grep -q ' installed' || rpm -q --whatprovides $name >/dev/null 2>&1; then
      echo "package $name"
    fi
  done
  for name in $3; do
    case $name in
    br_netfilter) sign=/proc/sys/net/bridge ;;
    ip_vs) sign=/proc/net/ip_vs ;;
    nf_conntrack) sign=/proc/sys/net/netfilter/nf_conntrack_max ;;
    *) sign=/sys/module/$name ;;
    esac
    if [ -e $sign ] || [ -e /sys/module/$name ] || grep -qw $name /proc/filesystems || modprobe -nq $name 2>/dev/null; then
      echo "module $name"
    fi
  done
  for name in $4; do
    find_sysctl $name
    ! value=$(cat $path) || echo "sysctl $name $value"
  done
  for path in $5; do [ ! -e $path ] || echo "path $path"; done
  for path in "$state"/pending/* "$state"/started/*; do [ ! -e $path ] || echo "mark ${path#"$state"/}"; done
  [ ! -e /run/keelson-command.lock ] || flock -ns /run/keelson-command.lock true || echo runs-command
  disks=''
  for path in $8; do
    while [ ! -d $path/ ]; do path=${path%/*}; done
    disks="$disks $path/"
  done
  stat -fc '%a %S' $disks | for path in $8; do read -r room && echo "disk $path $room"; done
  for path in ${11}; do
    for name in "$path"/* "$path"/.[!.]* "$path"/..?*; do
      case ${name##*/} in
      *[![:print:]]*) echo "entry $path ?" ;;
      *) if [ -e "$name" ] || [ -L "$name" ]; then printf 'entry %s %s\n' "$path" "${name##*/}"; fi ;;
      esac
    done
  done | head -n 200
  files='' links='' units=$7
  for path in $managed; do
    echo "managed $path"
    if [ -L $path ]; then links="$links $path"; elif [ -f $path ]; then files="$files $path"; fi
    case $path in /etc/systemd/system/*) units="$units ${path##*/}" ;; esac
  done
  [ -z "$links" ] || readlink $links | for path in $links; do read -r target && echo "link $path $target"; done
  for path in $6; do [ ! -f $path ] || files="$files $path"; done

  echo '[addresses]' && ip -o address show scope global
  echo '[mtus]' && grep -H . /sys/class/net/*/mtu
  echo '[routes]' && ip -4 route show proto 75 && ip -6 route show proto 75
  echo '[segments]' && ip -4 route show scope link && ip -6 route show | grep -v ' via '
  # /proc/net/tcp would have the kernel go through every connection.
  echo '[listening]' && ss -ltn
  echo '[units]' && TZ=UTC systemctl show -p Id,ActiveState,UnitFileState,NRestarts,ExecStart,ExecMainStartTimestamp $units
  echo '[staged]' && stat -c '%s %n' /opt/keelson/*/*/* /opt/keelson/*/*/.complete*
  echo '[images]' && list_images
  cat
  echo '[files]' && stat -Lc '%s %a %n' $files
  echo '[contents]' && cat $files </dev/null
} 2>/dev/null

# The two run side by side.
in_force "$@" | report "$@" | base64 -w0
echo
