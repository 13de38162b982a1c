#!/usr/bin/env bash
# scripts/test.sh [FILTER…]         the quick tests, on one lavapipe
# scripts/test.sh --all [FILTER…]   every test, on every driver; without a filter also OpenGL and the page
# scripts/test.sh --rest            only what --all adds to the quick tests
#
# A test that needs more than a driver has a mark such as `needs_model` in its name or its module's.
# With CI=true, whatever cannot be set up is an error instead of being left out.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/setup.sh

scope=quick
case ${1:-} in
--all | --rest) scope=${1#--} && shift ;;
esac
[[ $scope != rest || $# == 0 ]] || fail "--rest takes no filter; use --all"
filters=("$@")

# The marks of the tests that the quick run leaves out, and of those that Debian 12's lavapipe cannot run.
slow_marks=(needs_time needs_emulation needs_model needs_spirv_val needs_tint needs_clang needs_dxc needs_radv)
recent_marks=(needs_matrices needs_subgroups needs_long_loops needs_lavapipe needs_emulation)
left_out=()
unmet_marks=()
declare -A started=()

# lack WHAT CAUSE
lack() {
    [[ ${CI:-} != true ]] || fail "$2, and CI must not leave out $1"
    left_out+=("$1: $2")
}

# names CARGO_FLAG… -- TEST_FLAG…: the tests that the flags and the filters select.
names() { cargo test --locked --quiet "$@" --list "${filters[@]}" | sed -n 's/: test$//p'; }

# leave_out MARK CAUSE
leave_out() {
    local count
    count=$(grep -c "$1" <<<"$marked") || return 0
    unmet_marks+=("$1")
    left_out+=("$count marked $1: $2")
}

# meet MARK CAUSE COMMAND…: the command sets up what the marked tests need.
meet() {
    "${@:3}" && return
    [[ ${CI:-} != true ]] || fail "$2, and CI must not leave out the tests marked $1"
    leave_out "$1" "$2"
}

# run_tests CARGO_FLAG… -- TEST_FLAG…
run_tests() { cargo test --locked --no-fail-fast "$@" "${unmet_marks[@]/#/--skip=}" "${filters[@]}"; }

# on_lavapipe MANIFEST COMMAND…: a device compiles on one core, so tests wait, and more are started than there are cores.
on_lavapipe() {
    VK_DRIVER_FILES=$1 VK_ICD_FILENAMES=$1 RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 14))} "${@:2}"
}

# Each process that finds OpenGL's driver takes a tenth of a second to load it.
without_opengl() { __EGL_VENDOR_LIBRARY_FILENAMES=/nonexistent.json "$@"; }

install_system_lavapipe() { apt_install libvulkan1 mesa-vulkan-drivers && system_lavapipe; }

# Sets $marked to the tests that have a mark, and $first to the driver that runs every test.
build_and_choose_driver() {
    local mark
    has_vulkan_driver || conda_lavapipe >/dev/null ||
        note "no Vulkan driver found: setting up lavapipe, which runs shaders on the CPU"
    apt_install libvulkan1 || true
    install_conda_lavapipe &
    cargo test --locked --no-run
    marked=$(names --tests -- --ignored)
    if wait $! && first=$(conda_lavapipe); then
        PATH=$conda_prefix/bin:$PATH
        return
    fi
    for mark in "${recent_marks[@]}" needs_spirv_val; do meet "$mark" "lavapipe 26 could not be set up" false; done
    first=$(install_system_lavapipe) || fail "no lavapipe could be set up; \`cargo test\` runs on the machine's own driver"
}

test_quickly() {
    local mark
    for mark in "${slow_marks[@]}" needs_opengl; do leave_out "$mark" "--all runs them"; done
    left_out+=("the system's lavapipe, this machine's GPU if it has one, OpenGL and the page: --all runs them")
    note "testing on $first"
    on_lavapipe "$first" without_opengl run_tests -- --include-ignored
}

set_up_the_rest() {
    meet needs_model "the model could not be downloaded" download_model
    meet needs_tint "Node.js or its packages could not be installed" install_node_packages
    meet needs_clang "clang could not be installed" install_clang
    meet needs_dxc "DXC could not be installed" install_dxc
    meet needs_radv "RADV could not be set up" install_radv
    meet needs_opengl "Mesa's EGL could not be installed" apt_install libegl1 libegl-mesa0 libgl1-mesa-dri
    export WGSPARSE_TEST_MODEL=$model_file WGSPARSE_TEST_DXC=$dxc_file WGSPARSE_TEST_RADV=$radv_file
}

# The tests in `plans` and `references` use no driver, so they run once.
test_on_each_driver() {
    local second unmet flags=(--include-ignored --skip=plans:: --skip=references::)
    if second=$(install_system_lavapipe); then
        # Whole models only repeat kernels that the operators' tests and `check` meet there.
        unmet=("${recent_marks[@]}" needs_model model::families)
        note "testing on $second, without the tests named ${unmet[*]}"
        start system-lavapipe on_lavapipe "$second" run_tests --tests -- "${flags[@]}" "${unmet[@]/#/--skip=}"
    else
        lack "the system's lavapipe" "it could not be installed"
    fi

    note "testing on $first"
    case $scope in
    all) on_lavapipe "$first" without_opengl run_tests -- --include-ignored --skip=needs_opengl ;;
    rest) on_lavapipe "$first" without_opengl run_tests --tests -- --ignored "${slow_marks[@]}" ;;
    esac

    has_gpu_device || has_chosen_vulkan_driver || return 0
    unmet=(needs_lavapipe needs_opengl)
    case $("$command" devices | awk '$1 == "tier" && !seen++ { print $2 }') in
    matrix) ;;
    subgroup) unmet+=(needs_matrices needs_emulation) ;;
    *) unmet+=("${recent_marks[@]}") ;;
    esac
    left_out+=("those marked ${unmet[*]} on this machine's own driver")
    note "testing on this machine's own driver"
    run_tests --tests -- "${flags[@]}" "${unmet[@]/#/--skip=}"
}

# start NAME COMMAND…: in the background, and in a process group of its own so that it can be stopped whole.
start() {
    note "starting $1, with its output in $logs/$1.log"
    set -m
    "${@:2}" >"$logs/$1.log" 2>&1 </dev/null &
    set +m
    started[$1]=$!
}

# Each type takes minutes to compile there, and the types differ only in the loads and stores that all kernels share.
check_opengl() { "$command" check --backend gl --dtype f16 && "$command" check --backend gl dense gelu-sparse; }

# Neither keeps two cores busy, so they run beside the other tests.
start_opengl_and_the_page() {
    if [[ ${unmet_marks[*]} == *needs_opengl* ]]; then
        left_out+=("OpenGL's check: Mesa's EGL could not be installed")
    else
        start opengl check_opengl
    fi
    if ! install_wasm_rust; then
        lack "the page" "Rust's $wasm_target library could not be installed"
    elif ! install_node_packages || ! find_chromium >/dev/null; then
        lack "the page" "Node.js or Chromium could not be installed"
    else
        start page scripts/test-web.sh
    fi
}

test_everything() {
    local name radv_report=$logs/radv.tsv
    set_up_the_rest
    rm -f "$radv_report"
    if ((${#filters[@]})); then
        left_out+=("OpenGL's check and the page: they run only without a filter")
    else
        start_opengl_and_the_page
        # The page's tests have time limits, so they go first.
        renice --priority 10 --pid $$ >/dev/null || true
    fi
    test_on_each_driver
    for name in "${!started[@]}"; do
        wait "${started[$name]}" || { cat "$logs/$name.log" && fail "the $name tests have failed"; }
        unset "started[$name]"
        note "the $name tests have passed:"
        # A filter may select no test on that driver.
        grep -E '^(test result: ok. [1-9]|ℹ pass|[0-9]+ ok,)' "$logs/$name.log" || note "none was selected"
    done
    [[ ! -f $radv_report ]] || note "$(head -n 1 "$radv_report"); $radv_report has each kernel"
}

stop_started() { for group in "${started[@]}"; do kill -- "-$group" 2>/dev/null || true; done; }

trap stop_started EXIT
require_rust
build_and_choose_driver
logs=$(target_directory)/debug
command=$logs/wgsparse
((${#filters[@]} == 0)) || [[ -n $(names --) ]] || fail "no test matches ${filters[*]}"

if [[ $scope == quick ]]; then test_quickly; else test_everything; fi

left_out+=("the Python package: scripts/test-python.sh tests it")
note "all tests that ran have passed, in $SECONDS s"
((${#left_out[@]} == 0)) || printf 'wgsparse: left out %s\n' "${left_out[@]}" >&2
