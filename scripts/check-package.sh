#!/usr/bin/env bash
# Installs the crate as its users do, from a git URL (the last commit) and from the `cargo package`
# archive (the working tree), and runs each installed command outside the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

require_rust
offer_vulkan_driver

checkout=$PWD
target=$(target_directory)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# install_as NAME SOURCE…: in the checkout's target directory, the dependencies are built once.
install_as() { cargo install "${quickly[@]}" --target-dir "$target" --root "$scratch/$1" "${@:2}"; }

rm -f "$target"/package/wgsparse-*.crate
cargo package --locked --allow-dirty --no-verify
cd "$scratch"
install_as git --git "file://$checkout" wgsparse

mkdir source
# The archive's dates are fixed; with them, cargo would take an earlier build for this one.
tar --extract --touch --strip-components 1 --directory source --file "$target"/package/wgsparse-*.crate
install_as archive --path source
# A command that read its shaders from the sources would now fail.
rm -r source

for origin in git archive; do
    note "running the command installed from the $origin source"
    "$origin/bin/wgsparse" check sigma
    "$origin/bin/wgsparse" bench dense --preset quick --size 64
done
