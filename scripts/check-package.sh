#!/usr/bin/env bash
# Installs the command as its users do: from the checkout, from a git URL (the last commit) and from the archives of
# `cargo package` (the working tree). It then runs each installed command outside the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

require_rust
offer_vulkan_driver

checkout=$PWD
target=$(target_directory)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# install_as NAME SOURCE…: in the checkout's target directory, most dependencies are already built for the tests.
install_as() { cargo install --locked --debug --target-dir "$target" --root "$scratch/$1" "${@:2}"; }

install_as checkout --path .

rm -f "$target"/package/wgsparse-*.crate
cargo package --locked --allow-dirty --no-verify --workspace --exclude=wgsparse-{web,bindgen,python}
cd "$scratch"
install_as git --git "file://$checkout" wgsparse

# The inner crates come from their archives, where a user would get them from the registry.
mkdir -p sources/.cargo
echo '[patch.crates-io]' >sources/.cargo/config.toml
for archive in "$target"/package/wgsparse-*.crate; do
    crate=$(basename "${archive%-*}")
    mkdir "sources/$crate"
    # An archive's dates are fixed; with them, cargo would take an earlier build for this one.
    tar --extract --touch --strip-components 1 --directory "sources/$crate" --file "$archive"
    for licence in "$checkout"/LICENSE-*; do
        cmp "$licence" "sources/$crate/${licence##*/}" || fail "the archive of $crate lacks a licence"
    done
    [[ $crate == wgsparse ]] || echo "$crate.path = '$crate'" >>sources/.cargo/config.toml
done
(cd sources/wgsparse && cargo update --workspace && install_as archives --path .)
# A command that read its shaders from the sources would now fail.
rm -r sources

for origin in checkout git archives; do
    note "running the command that was installed from the $origin source"
    "$origin/bin/wgsparse" check sigma --steps 50
    "$origin/bin/wgsparse" bench dense --preset check --size 64 --dtype f32 --samples 2 --warmup 0
done
