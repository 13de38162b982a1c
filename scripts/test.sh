#!/usr/bin/env bash
# Runs the tests on two versions of lavapipe and on the machine's GPU if it has one, then checks the
# OpenGL back end and the web page. With CI=true, anything that cannot be set up is an error instead of a skip.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

(($# == 0)) || fail "scripts/test.sh takes no arguments; for some tests only, use \`cargo test FILTER\`"

skipped=()
test_flags=(--include-ignored)

# skip WHAT CAUSE
skip() {
    [[ ${CI:-} != true ]] || fail "$2, and CI must not skip $1"
    note "skipping $1: $2"
    skipped+=("$1: $2")
}

# on_driver MANIFEST TIER COMMAND…: the tests assert that the driver offers the tier.
on_driver() { VK_DRIVER_FILES=$1 VK_ICD_FILENAMES=$1 WGSPARSE_TEST_TIER=$2 "${@:3}"; }

require_rust
has_vulkan_driver || note "no Vulkan driver found: setting up lavapipe, which runs shaders on the CPU"

manifests=() tiers=()
if install_conda_lavapipe && manifest=$(conda_lavapipe); then
    manifests+=("$manifest") tiers+=(matrix)
    PATH=$conda_prefix/bin:$PATH
else
    skip "the matrix tier on lavapipe and the needs_spirv_val tests" "lavapipe 26 could not be set up"
    test_flags+=(--skip needs_spirv_val)
fi

apt_install libvulkan1 mesa-vulkan-drivers || true
if manifest=$(system_lavapipe); then
    manifests+=("$manifest") tiers+=(portable)
else
    skip "the system's lavapipe" "it could not be installed"
fi
((${#manifests[@]})) || fail "no lavapipe could be set up; \`cargo test\` runs on the machine's own driver"

has_egl=true
if ! apt_install libegl1 libegl-mesa0 libgl1-mesa-dri; then
    skip "the OpenGL check" "Mesa's EGL could not be installed"
    has_egl=false
fi

if download_model; then
    export WGSPARSE_TEST_MODEL=$model_file
else
    skip "the needs_model tests" "the model could not be downloaded"
    test_flags+=(--skip needs_model)
fi

# These give the same on every driver, so they run once.
compiler_tests=()
has_node=true
if install_node_packages; then
    compiler_tests+=(needs_tint)
else
    skip "the needs_tint tests" "Node.js or its packages could not be installed"
    has_node=false
fi
if have clang || apt_install clang; then
    compiler_tests+=(needs_clang)
else
    skip "the needs_clang tests" "clang could not be installed"
fi
if install_dxc; then
    export WGSPARSE_TEST_DXC=$dxc_file
    compiler_tests+=(needs_dxc)
else
    skip "the needs_dxc tests" "DXC could not be installed"
fi
test_flags+=(--skip compiler_tests:: --skip vendor_tests::)

cargo test "${test_targets[@]}" --no-run
note "planning for other vendors' devices, and giving the shaders to other compilers"
on_driver "${manifests[0]}" "${tiers[0]}" \
    cargo test "${test_targets[@]}" -- --include-ignored vendor_tests:: ${compiler_tests[@]+"${compiler_tests[@]}"}

run_tests=(cargo test "${test_targets[@]}" --no-fail-fast -- "${test_flags[@]}")
for i in "${!manifests[@]}"; do
    note "testing on lavapipe with the ${tiers[i]} tier (${manifests[i]})"
    too_slow=()
    if [[ ${tiers[i]} == portable ]]; then
        note "leaving out the direct_load and quad_layout:: tests, whose emulated kernels Mesa 22 takes many minutes to compile"
        too_slow=(--skip direct_load --skip quad_layout::)
    fi
    on_driver "${manifests[i]}" "${tiers[i]}" "${run_tests[@]}" ${too_slow[@]+"${too_slow[@]}"}
done
if has_gpu_device || has_chosen_vulkan_driver; then
    note "testing on this machine's own driver"
    "${run_tests[@]}" --skip gpu::
    # These open and close devices, and on NVIDIA's driver they have hung when run side by side.
    "${run_tests[@]}" --test-threads 1 gpu::
fi

note "testing the documentation's examples"
on_driver "${manifests[0]}" "${tiers[0]}" cargo test --locked --doc

if $has_egl; then
    note "checking the OpenGL back end, beside the page's tests, since it compiles on one core"
    "$(target_directory)/debug/wgsparse" check --backend gl &
    gl_check=$!
    trap 'kill "$gl_check" 2>/dev/null || true' EXIT
fi

if ! install_wasm_rust; then
    skip "the web page" "Rust's $wasm_target library could not be installed"
elif ! $has_node || ! find_chromium >/dev/null; then
    skip "the web page" "Node.js or Chromium could not be installed"
else
    note "testing the web page in Chromium"
    scripts/test-web.sh
fi

if $has_egl; then
    trap - EXIT
    wait "$gl_check" || fail "the OpenGL check has failed"
fi

for what in "${skipped[@]}"; do note "skipped $what"; done
note "all tests that ran have passed"
