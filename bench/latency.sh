#!/bin/bash
# An `apply` with nothing to do, on three control planes that are near and far. Needs root.
# Each tenth of a second between the two rows is one round trip.
# shellcheck source=bench/lib.sh
source "$(dirname "$0")/lib.sh"

needs_root
rustc --edition 2024 -O -o "$WORK/delay" "$REPO/bench/parts/delay.rs"
lab_up --control-planes 3

# MILLISECONDS
away() {
  { echo "ProxyCommand $WORK/delay %h %p $1" && cat "/var/lib/keelson-lab/$LAB/ssh_config"; } >"$WORK/ssh_config"
  measure_in_lab keelson apply --yes --set "ssh.args=[-F, $WORK/ssh_config]"
}
compare 'Nothing to do' 'no delay=away 0' '100 ms round trip=away 100'
