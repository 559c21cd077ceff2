#!/bin/bash
# Installs one control plane and four workers while the operator's link carries 200 Mbit/s. Needs root.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root

# PASS_ON
install() {
  local link
  lab_up --bare --control-planes 1 --workers 4
  link=$(lab exec -- ip -o address show to 10.77.0.1 | cut -d' ' -f2)
  # Frames between hosts cross the bridge without entering its own queue.
  lab exec -- tc qdisc add dev "$link" root tbf rate 200mbit burst 512k latency 50ms
  measure_in_lab keelson apply --yes --set "artifacts.passOn=$1"
  lab exec -- tc -s qdisc show dev "$link" | awk -v on="$1" '/Sent/ { printf "passOn=%s: %.0f MB sent\n", on, $2 / 1e6 }' >>"$WORK/sent"
}
compare 'Install 5 hosts at 200 Mbit/s' 'hosts pass on=install true' 'operator sends all=install false'
echo && sort -u "$WORK/sent"
