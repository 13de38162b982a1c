#!/usr/bin/env bash
# scripts/measure.sh GGML_DIR OUTPUT_DIR [STEP…]
#
# Measures everything that results/ holds on this machine's GPU, with the `wgsparse` on PATH. GGML_DIR is the `lib` of
# conda-forge's llama.cpp=9222. It needs PyTorch with CUDA, and 19 GB in TMPDIR for the model.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/setup.sh
source "$root/scripts/setup.sh"

(($# >= 2)) || fail "usage: scripts/measure.sh GGML_DIR OUTPUT_DIR [STEP…]"
ggml=$(cd "$1" && pwd)
mkdir -p "$2/further"
cd "$2"
steps=("${@:3}")
((${#steps[@]})) || steps=(score check write_model compile_peers operators peers models further)
model=${TMPDIR:-/tmp}/qwen3-30b-a3b.gguf
export __GL_SHADER_DISK_CACHE_SKIP_CLEANUP=1

# ours FILE ARGUMENT…
ours() { wgsparse "${@:2}" --no-tuning --json "$1.json"; }

# The first run meets an empty shader cache, and the second the cache that the first has filled.
step_score() {
    local cache
    cache=$(mktemp -d)
    time __GL_SHADER_DISK_CACHE_PATH=$cache ours h200-score score
    time __GL_SHADER_DISK_CACHE_PATH=$cache ours h200-score-again score
    rm -r "$cache"
}

step_check() { ours h200-check check; }

step_write_model() { python3 "$root/benches/peers/write_model.py" --ggml "$ggml" "$model"; }

# A setting that does not compile is tried again, and reported, when it is timed.
step_compile_peers() { python3 "$root/benches/peers" --ggml "$ggml" --compile-only || true; }

step_operators() { ours h200 bench grouped-gemm gelu-sparse dense ffn sigma linear moe attention csr blocksparse; }

step_peers() { python3 "$root/benches/peers" --ggml "$ggml" --workers 0 --json h200-pytorch.json; }

step_models() {
    ours h200-model bench model --model "$model"
    ours h200-model-portable bench model --model "$model" --phase decode --tier portable
    python3 "$root/benches/peers" model --ggml "$ggml" --model "$model" --json h200-model-llama-cpp.json
}

# The sizes, options and tier that the full preset lacks.
step_further() {
    local name flags
    while read -r name flags; do
        # shellcheck disable=SC2086 # The flags are words.
        ours "further/$name" bench $flags </dev/null
    done <<'END'
attention-mean attention --variant fused --values mean --pass forward-backward --case mask=causal,heads=16 --case mask=window
attention attention --variant fused --mask causal --queries 8003 --keys 8003 --pass forward --case heads=16
blocksparse blocksparse --variant blocksparse --size 4000 --block 32 --layout random --dtype f16
csr csr --pattern band --k 250 --dtype f16 --op sddmm,spmm
decoding attention --mask none --batch 2
dense dense --size 1000,4000,4099 --dtype bf16
ffn-f16 ffn --variant sparse --routing even --pass forward --dtype f16
ffn ffn --variant sparse --routing even --pass forward --tokens 65000 --d 504
gelu-sparse gelu-sparse --variant fused --tokens 2000 --d 16001
grouped-gemm grouped-gemm --variant auto --experts 128 --tokens 500,4000 --n 4000 --k 7000 --distribution uniform --layout nt
moe-deepseek moe --weights plain --tokens 1,512 --family deepseek_v3
moe-top-9 moe --weights plain --tokens 1,512 --top-k 9
moe moe --weights plain --tokens 1,500 --d 2000 --intermediate 760
portable-decoding attention --tier portable --mask none --batch 2
portable-moe moe --tier portable --tokens 1,512
portable-products dense ffn attention blocksparse grouped-gemm --tier portable --variant auto,dense,sparse,fused,blocksparse --case size=4096,dtype=bf16 --case routing=even,pass=forward --case mask=window,pass=forward --case size=4096,block=32,layout=random,dtype=f16 --case experts=128,tokens=512,distribution=uniform
portable-rows gelu-sparse csr --tier portable --variant fused,csr --case dtype=bf16 --case dtype=f16,pattern=band --case dtype=f16,pattern=pruned-98
END
}

for step in "${steps[@]}"; do
    declare -F "step_$step" >/dev/null || fail "there is no step $step"
    note "[${SECONDS} s] $step"
    "step_$step"
done
