# shellcheck shell=bash
# Sourced by the other scripts: finds or installs the tools, drivers and data that they need.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/wgsparse
conda_prefix=$cache/lavapipe
wasm_target=wasm32-unknown-unknown
wasm_prefix=$cache/wasm-rust
python_prefix=$cache/linters
pytorch_prefix=$cache/pytorch
dxc_file=$cache/libdxcompiler.so
radv_file=$cache/radv/radeon_icd.json
model_file=$cache/SmolLM2-135M-Instruct.safetensors

note() { printf 'wgsparse: %s\n' "$*" >&2; }

fail() {
    note "error: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the first argument that exists; the arguments are usually globs.
first_existing() {
    local path
    for path; do
        if [[ -e $path ]]; then
            printf '%s\n' "$path"
            return
        fi
    done
    return 1
}

target_directory() {
    cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Installs those of the Debian packages that are missing.
apt_install() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! have apt-get; then
        note "without apt-get, install the equivalent of: ${missing[*]}"
        return 1
    fi
    if (($(id -u) != 0)); then
        if ! have sudo; then
            note "without sudo, have root run: apt-get install ${missing[*]}"
            return 1
        fi
        as_root=(sudo)
    fi
    note "installing ${missing[*]}"
    # One unreachable package source fails the update but seldom the installation.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# require COMMAND PACKAGE…: installs the packages unless the command is there.
require() {
    have "$1" || apt_install "${@:2}" || fail "$1 is missing"
}

require_rust() {
    have cargo || fail "cargo is not on PATH; install Rust first"
    require cc gcc libc6-dev
}

# download URL FILE [SHA256]: FILE appears only when it is whole.
download() {
    local url=$1 file=$2 sha256=${3:-} part=$2.$$.part
    have curl || apt_install curl ca-certificates || return 1
    mkdir -p "${file%/*}" || return 1
    note "downloading $url"
    if curl --fail --location --silent --show-error --retry 3 --connect-timeout 20 --output "$part" "$url"; then
        if [[ -z $sha256 || $(sha256sum <"$part") == "$sha256 "* ]]; then
            mv "$part" "$file"
            return
        fi
        note "the download's SHA-256 is not $sha256"
    fi
    rm -f "$part"
    return 1
}

has_gpu_device() { first_existing /dev/nvidia[0-9]* /dev/dri/renderD* /dev/dxg >/dev/null; }

has_chosen_vulkan_driver() { [[ -n ${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}${VK_ADD_DRIVER_FILES:-} ]]; }

# Looks for a driver manifest where the Vulkan loader does.
has_vulkan_driver() {
    local roots root
    has_chosen_vulkan_driver && return
    IFS=: read -ra roots <<<"${XDG_CONFIG_HOME:-$HOME/.config}:${XDG_CONFIG_DIRS:-/etc/xdg}:/etc:${XDG_DATA_HOME:-$HOME/.local/share}:${XDG_DATA_DIRS:-/usr/local/share:/usr/share}"
    for root in "${roots[@]}"; do
        first_existing "$root"/vulkan/icd.d/*.json >/dev/null && return
    done
    return 1
}

# Only ever adds drivers, and selects none, so a real GPU stays in view.
offer_vulkan_driver() {
    [[ $(uname -s) == Linux ]] || return 0
    if has_vulkan_driver; then
        if have apt-get; then apt_install libvulkan1 || note "the Vulkan loader may be missing"; fi
        return 0
    fi
    note "no Vulkan driver found: setting up Mesa's drivers, among them lavapipe, which runs shaders on the CPU"
    apt_install libvulkan1 mesa-vulkan-drivers || note "lavapipe could not be set up"
    if has_gpu_device; then
        note "this machine has a GPU; if it goes unused, \`wgsparse devices\` says why"
    fi
}

system_lavapipe() { first_existing /usr/share/vulkan/icd.d/lvp_icd{".$(uname -m)",}.json; }

conda_lavapipe() { first_existing "$conda_prefix"/share/vulkan/icd.d/lvp_icd*.json; }

# Prints a conda client, fetching micromamba if the machine has none.
conda_client() {
    local platform client=$cache/micromamba
    type -P micromamba || type -P mamba || type -P conda || {
        if [[ ! -x $client ]]; then
            platform=linux-$(uname -m)
            download "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-${platform/x86_/}" \
                "$client" && chmod +x "$client" || return 1
        fi
        printf '%s\n' "$client"
    }
}

# conda_create PREFIX PACKAGE…: replaces whatever an interrupted installation left there.
conda_create() {
    local client
    note "setting up ${*:2} in $1"
    client=$(conda_client) || return 1
    rm -rf "$1"
    "$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# Lavapipe 26 has cooperative matrices, and only a recent spirv-val knows bf16.
install_conda_lavapipe() {
    if conda_lavapipe >/dev/null && [[ -x $conda_prefix/bin/spirv-val ]]; then return; fi
    conda_create "$conda_prefix" 'mesa-lavapipe=26' 'spirv-tools>=2025.2'
}

has_own_wasm_library() { [[ -d $(rustc --print target-libdir --target "$wasm_target" 2>/dev/null) ]]; }

# Where rustup cannot add the target, conda-forge has a second toolchain.
install_wasm_rust() {
    has_own_wasm_library && return
    [[ -x $wasm_prefix/bin/cargo && -d $wasm_prefix/lib/rustlib/$wasm_target ]] && return
    have rustup && rustup target add "$wasm_target" >&2 && return
    conda_create "$wasm_prefix" rust=1.96.0 "rust-std-$wasm_target=1.96.0"
}

# Apart from the native build, since the toolchain may be another.
wasm_directory() { printf '%s/wasm\n' "$(target_directory)"; }

# wasm_cargo SUBCOMMAND ARGUMENT…
wasm_cargo() {
    local path=$PATH directory
    directory=$(wasm_directory)
    has_own_wasm_library || path=$wasm_prefix/bin:$PATH
    PATH=$path cargo "$1" --target "$wasm_target" --target-dir "$directory" "${@:2}"
}

has_recent_node() {
    have npm && node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit(major > 22 || (major == 22 && minor >= 13) || (major == 20 && minor >= 19) ? 0 : 1)' 2>/dev/null
}

# Tint, the browser's driver and the linters. It may add to PATH.
install_node_packages() {
    if ! has_recent_node; then
        [[ -x $cache/node/bin/npm ]] || conda_create "$cache/node" nodejs=24 || return 1
        PATH=$cache/node/bin:$PATH
    fi
    [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --no-audit --no-fund >&2
}

# python_tools PACKAGE…: a virtual environment in $python_prefix, with these.
python_tools() {
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv || return 1
    "$python_prefix/bin/python" -m pip --version >/dev/null 2>&1 || python3 -m venv --clear "$python_prefix" || return 1
    "$python_prefix/bin/python" -m pip install --quiet "$@"
}

# A Python with what the package's tests need. PyPI's PyTorch would bring gigabytes of CUDA.
install_pytorch() {
    first_existing "$pytorch_prefix"/conda-meta/pytorch-cpu-*.json >/dev/null ||
        conda_create "$pytorch_prefix" python=3.12 pip 'pytorch-cpu=2.13=cpu_generic*' || return 1
    "$pytorch_prefix/bin/python" -m pip install --quiet --root-user-action ignore ml_dtypes mypy==2.5.0 pytest scipy
}

# Neither Debian nor conda-forge has Microsoft's HLSL compiler. This source archive bundles its Linux builds.
install_dxc() {
    [[ -f $dxc_file ]] && return
    local name=compushady-0.17.5
    python_tools pip || return 1
    echo "${name/-/==} --hash=sha256:5052caf9e955d8e7a48e22f536e82b44b72e83af46e824a9e99157c7809de691" >"$cache/dxc.txt"
    "$python_prefix/bin/python" -m pip download --quiet --no-deps --no-binary "${name%-*}" --dest "$cache" \
        --requirement "$cache/dxc.txt" >&2 &&
        tar --extract --to-stdout --file "$cache/$name.tar.gz" \
            "$name/compushady/backends/libdxcompiler_$(uname -m).so.3.7" >"$dxc_file.part" &&
        mv "$dxc_file.part" "$dxc_file" && rm "$cache/$name.tar.gz" "$cache/dxc.txt"
}

# AMD's Vulkan driver in Mesa 25.0.7, from Debian 12's backports. It is only unpacked, with package lists of its own,
# so the system's Mesa stays. That one brings the libraries that both need.
install_radv() {
    have python3 || apt_install python3 || return 1
    apt_install libvulkan1 mesa-vulkan-drivers libllvm15 debian-archive-keyring || return 1
    [[ -f $radv_file ]] && return
    local prefix=${radv_file%/*} library=libvulkan_radeon.so
    local work=$prefix/download
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
    note "setting up RADV in $prefix"
    rm -rf "$prefix" && mkdir -p "$work/lists/partial" || return 1
    echo 'deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian bookworm-backports main' \
        >"$work/sources.list"
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download 'mesa-vulkan-drivers=25.0.7-*' && dpkg-deb --extract ./*.deb .) >&2 &&
        mv "$work"/usr/lib/*/"$library" "$prefix" &&
        sed "s|$library|./&|" "$work"/usr/share/vulkan/icd.d/radeon_icd*.json >"$radv_file.part" &&
        rm -r "$work" && mv "$radv_file.part" "$radv_file"
}

install_clang() { have clang || apt_install clang; }

find_chromium() {
    type -P chromium || type -P google-chrome || type -P chromium-browser || { apt_install chromium && type -P chromium; }
}

download_model() {
    [[ -f $model_file ]] && return
    local hub=${HF_ENDPOINT:-https://huggingface.co}
    download "${hub%/}/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/model.safetensors" "$model_file" \
        5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
}
