#!/usr/bin/env bash
# Checks each way to get hcq, outside the checkout: `cargo install` from the committed tree and
# from the archive of `cargo package`, and a crate that depends on it with no default features.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
# The dependencies are built once, and shared with the checkout's own release build.
export CARGO_TARGET_DIR=$checkout/target
outside=$(mktemp -d)
# Installing leaves its own build in place of the checkout's, which cargo restores when next run.
trap 'rm -rf "$outside" "$checkout/target/release/hcq"' EXIT

cargo package --locked --allow-dirty --no-verify
archive=$(ls -t "$checkout"/target/package/hcq-*.crate | head -1)
cd "$outside"

# An optimised hcq takes minutes to build, and shows no more about what is shipped.
install=(cargo install --locked --config profile.release.package.hcq.opt-level=0)
# The README's line.
"${install[@]}" --root from-git --git "file://$checkout" hcq
# The files get today's time, or cargo would take the last build for theirs.
tar --touch -xzf "$archive"
unpacked=$(echo "$outside"/hcq-*)
"${install[@]}" --root from-archive --path "$unpacked"
for root in from-git from-archive; do
  $root/bin/hcq doctor --device sim:0
  $root/bin/hcq conform --device sim:0 run_to_3
done

cargo new --quiet --vcs none dependent
cd dependent
cargo add --quiet --no-default-features --path "$unpacked"
cp "$checkout/Cargo.lock" .
cat >src/main.rs <<'RUST'
fn main() {
    let refusal = hcq::Device::open("sim:0").unwrap_err().to_string();
    assert!(refusal.contains("no sim backend"), "{refusal}");
}
RUST
cargo run --release --config profile.release.package.hcq.opt-level=0
