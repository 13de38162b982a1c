#!/usr/bin/env bash
# Builds the page, checks its JavaScript's types, and drives it in headless Chromium.
# Arguments go to Node's test runner, as in `--test-name-pattern=keyboard`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

require_rust
install_node_packages || fail "Node.js or its packages could not be installed"
WGSPARSE_TEST_BROWSER=$(find_chromium) || fail "Chromium could not be installed"
WGSPARSE_TEST_SITE=$(target_directory)/site
WGSPARSE_TEST_COMMAND=$(target_directory)/debug/wgsparse
export WGSPARSE_TEST_BROWSER WGSPARSE_TEST_SITE WGSPARSE_TEST_COMMAND

scripts/web.sh "$WGSPARSE_TEST_SITE"
node_modules/.bin/tsc
cargo test --locked --no-run --quiet
node --test --test-reporter=spec "$@" web/tests/page.test.js
