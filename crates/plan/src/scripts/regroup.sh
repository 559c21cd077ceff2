#!/bin/sh
# On cgroup v1, systemd may move a container's processes out of its group of devices. runc then finds none,
# and a starting containerd takes the pod for dead. This moves them back.
cd /sys/fs/cgroup/freezer || exit
find . -type d -name 'cri-containerd-*.scope' | while read -r group; do
  devices=/sys/fs/cgroup/devices/$group
  ! grep -qs . "$devices/cgroup.procs" || continue
  while read -r process; do mkdir -p "$devices" && echo "$process" >"$devices/cgroup.procs"; done <"$group/cgroup.procs"
done
