#!/usr/bin/env bash
# Builds the page that runs the suites on WebGPU into a directory, installing what that needs.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"

[[ $# == 1 && -n $1 && $1 != -* ]] || fail "usage: scripts/web.sh DIR"
mkdir -p "$1" || fail "cannot make the directory $1"
site=$(cd "$1" && pwd)
cd "$root"
[[ ! $site -ef web/static && ! $site -ef web/bindings ]] || fail "$1 holds the page's sources; name another directory"

require_rust
install_wasm_rust || fail "Rust's $wasm_target library could not be installed; try \`rustup target add $wasm_target\`"
wasm_cargo build --locked --package wgsparse-web --profile web
module=$(wasm_directory)/$wasm_target/web/wgsparse_web.wasm
cargo run --locked --quiet --package wgsparse-bindgen -- "$module" web/bindings

cp web/static/*.{html,css,js} web/bindings/{wgsparse.js,wgsparse_bg.wasm} "$site"
note "the page is in $site; to try it, run \`python3 -m http.server -d $1\` and open http://localhost:8000"
