# shellcheck shell=bash
# For bench/NAME.sh: runs contenders in turn and prints medians with their ranges.
#
#   ours() { measure "$KEELSON" inventory --list -i "$WORK/hosts.ini"; }
#   theirs() { measure ansible-inventory --list -i "$WORK/hosts.ini"; }
#   compare '500 hosts' keelson=ours ansible-inventory=theirs
#
# $KEELSON is the binary, $RUNS the number of runs, $WORK a scratch folder that is removed at the end,
# $REPO the checkout, and $SHARED the folder of other people's files beside it, which may be absent.
set -euo pipefail
export LC_ALL=C

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SHARED=$(dirname "$REPO")/shared
KEELSON=${KEELSON:-$REPO/target/release/keelson}
RUNS=${RUNS:-5}
WORK=$(mktemp -d)
export REPO SHARED KEELSON RUNS WORK

# The lab for `lab_up` and `lab`, taken down at the end.
LAB=bench-$$

finish() {
  [[ ! -e $WORK/.lab ]] || lab down 2>/dev/null
  rm -rf "$WORK"
}
trap finish EXIT

# ACTION ARGUMENT...
lab() { "$KEELSON" lab "$1" --name "$LAB" "${@:2}"; }

# ARGUMENT...: a fresh lab in place of the last one.
lab_up() {
  touch "$WORK/.lab"
  quietly lab down
  quietly lab up "$@"
}

# COMMAND...: shows its messages only if it fails.
quietly() {
  "$@" >/dev/null 2>"$WORK/.log" || { tail -n 40 "$WORK/.log" >&2 && echo "failed: $*" >&2 && exit 1; }
}

# REASON: for rows that cannot be measured here.
left_out() { echo "left out: $*" >&2; }

# PROGRAM ARGUMENT...: records the wall time, CPU time and peak memory of one run, for `compare`.
# The last two are the program's own, so they do not count what lab hosts do.
measure() {
  local TIMEFORMAT='%3R %3U %3S' wall user system
  { time quietly /usr/bin/time -f %M -o "$WORK/.memory" "$@" 2>&3; } 3>&2 2>"$WORK/.times"
  read -r wall user system <"$WORK/.times"
  echo "$wall $user $system $(<"$WORK/.memory")" | awk '{ print $1, $2 + $3, $4 / 1024 }' >>"$samples"
}

# FILE COLUMN: the median, lowest and highest.
spread() {
  cut -d' ' -f"$2" "$1" | sort -g |
    awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2, v[1], v[NR] }'
}

# TITLE LABEL=COMMAND...: runs each command $RUNS times, in turn, so that a busy spell hits all alike.
# A command is a function with any arguments, split at spaces, that prepares and calls `measure` once.
# Prints a table row for each. Ratios are its medians over the first one's.
compare() {
  local title=$1 contenders=("${@:2}") run index samples words first
  rm -f "$WORK"/.samples.*
  for ((run = 0; run < RUNS; run++)); do
    for index in "${!contenders[@]}"; do
      samples=$WORK/.samples.$index
      read -ra words <<<"${contenders[index]#*=}"
      "${words[@]}"
    done
  done
  if [[ ! -e $WORK/.header ]]; then
    echo "| Case | Tool | Wall s, median of $RUNS (range) | Ratio | CPU s | Ratio | Peak MiB |" | tee "$WORK/.header"
    echo '|---|---|---|---|---|---|---|'
  fi
  first="$(spread "$WORK/.samples.0" 1) $(spread "$WORK/.samples.0" 2)"
  for index in "${!contenders[@]}"; do
    samples=$WORK/.samples.$index
    echo "$(spread "$samples" 1) $(spread "$samples" 2) $(spread "$samples" 3) $first" |
      TITLE=$title LABEL=${contenders[index]%%=*} awk '
        function ratio(own, base) { return base > 0 ? sprintf("%.1f", own / base) : "-" }
        { printf "| %s | %s | %.3f (%.3f to %.3f) | %s | %.3f | %s | %.0f |\n",
            ENVIRON["TITLE"], ENVIRON["LABEL"], $1, $2, $3, ratio($1, $10), $4, ratio($4, $13), $7 }'
  done
}
