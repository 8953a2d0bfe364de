#!/usr/bin/env bash
# Runs the conformance suite on every virtual machine, by default and with HCQ_AMD=plain.
# Usage: check_profiles.sh HCQ, which should be an optimised build.
set -euo pipefail
hcq=$1

gfx11=(
  kernel=latest kernel=6.12 kernel=6.1 small-bar
  chip=gfx1101 chip=gfx1102 chip=gfx1103 chip=gfx1150 chip=gfx1151 chip=gfx1152 chip=gfx1153
)
others=(
  chip=gfx1200 chip=gfx1201
  chip=gfx942,gpus=8 chip=gfx942,partitions=cpx chip=gfx950 chip=gfx90a chip=gfx1030 chip=gfx1036
)

# In process, a broken rule fails its test. Under `hcq sim` it is only printed. Two switches of
# plain mode do as tinygrad does, and draw the same warnings.
conform() {
  local machine=$1 mode=$2 expected='^$' log
  shift 2
  [ "$mode" != plain ] || expected='warning (K17|P25):'
  if log=$(HCQ_SIM=$machine HCQ_AMD=$mode "$@" --timeout 60 2>&1) &&
    ! grep '^hcq sim:' <<<"$log" | grep -vE "$expected" >/dev/null; then
    printf '%-40s %-8s %s\n' "$machine" "${mode:-default}" "$(tail -1 <<<"$log")"
  else
    echo "HCQ_SIM=$machine HCQ_AMD=$mode $*" >&2
    grep -vE '^(pass|skip) ' <<<"$log" >&2
    exit 1
  fi
}

# A shuffled run mostly sleeps, so the two modes run side by side.
seed=0
for machine in "${gfx11[@]}" "${others[@]}"; do
  seed=$((seed + 2))
  conform "$machine,shuffle=$((seed - 1))" "" "$hcq" conform --device sim:0 &
  conform "$machine,shuffle=$seed" plain "$hcq" conform --device sim:0
  wait $!
done

# Through real system calls. `cargo test` does that for gfx11.
for machine in "${others[@]}"; do
  conform "$machine" "" "$hcq" sim -- "$hcq" conform --device amd:0
done
for machine in chip=gfx1200 chip=gfx1201; do
  conform "$machine" "" "$hcq" conform --device sim:0
  conform "$machine,shuffle=$((++seed))" plain "$hcq" sim -- "$hcq" conform --device amd:0
done
