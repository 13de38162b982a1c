#!/usr/bin/env bash
# Builds wgsparse and runs `wgsparse bench ARGS…`, after setting up lavapipe if there is no Vulkan driver.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

require_rust
offer_vulkan_driver
# No change of directory, so that paths in ARGS mean what the caller meant.
exec cargo run --release --locked --manifest-path "$root/Cargo.toml" -- bench "$@"
