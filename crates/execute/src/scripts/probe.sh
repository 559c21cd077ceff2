#!/bin/bash
# Sends a DNS query along many paths at once, with Bash's own sockets.
# Arguments: the seconds that each may take, the query as printf escapes, then INDEX,PROTOCOL,ADDRESS,PORT,BYTES,PROCESS for each path.
# Without a process it starts from the host. Prints "INDEX STATUS OUTPUT" for each.
export LC_ALL=C

ask() {
  local query=$1 protocol=$2 bytes=$5 fastest=0 start took
  for _ in 1 2 3; do
    start=${EPOCHREALTIME:-0}
    exec 3<>"/dev/$protocol/$3/$4" || return
    took=${EPOCHREALTIME:-0}
    took=$((${took/./} - ${start/./}))
    ((fastest == 0 || took < fastest)) && fastest=$took
  done
  if [[ $protocol == tcp ]]; then
    printf -v query '\\x%02x\\x%02x%s' $((bytes >> 8)) $((bytes & 255)) "$query"
    bytes=$((bytes + 2))
  fi
  set -o pipefail
  # dd pads the query with zeros and writes it as one packet.
  printf '%b' "$query" | dd bs="$bytes" conv=sync iflag=fullblock status=none >&3 || return
  echo "$fastest"
  dd bs=4096 count=1 status=none <&3 | od -An -v -tx1
}
export -f ask

seconds=$1 query=$2
shift 2
for path; do
  {
    IFS=, read -r index protocol address port bytes process <<<"$path"
    output=$(timeout "$seconds" nsenter --target "${process:-$$}" --net \
      bash -c 'ask "$@"' probe "$query" "$protocol" "$address" "$port" "$bytes" 2>&1)
    echo "$index $? ${output//$'\n'/ }"
  } &
done
wait
