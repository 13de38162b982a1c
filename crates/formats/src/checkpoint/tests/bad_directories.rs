//! Directories that must be refused.

use serde_json::json;

use super::*;

const LFS: &[u8] = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
const ROUTER: &str = "model.layers.1.mlp.gate.weight";
const UP: &str = "model.layers.1.mlp.experts.2.up_proj.weight";

#[test]
fn no_router_or_quantization_is_guessed() {
    let fp8 = |size| json!({"quant_method": "fp8", "weight_block_size": size});
    let cases: [(_, _, Value, &[_]); _] = [
        ("olmoe", "model_type", json!("dbrx"), &["dbrx", "supported: deepseek_v3", "qwen3_next"]),
        ("olmoe", "model_type", json!("\u{9b}2J".repeat(9000)), &["qwen3_next"]),
        ("olmoe", "scoring_func", json!("sigmoid"), &["supported: softmax"]),
        ("olmoe", "hidden_act", json!("gelu"), &["gelu", "silu"]),
        ("olmoe", "swiglu_limit", json!(7), &["only for gpt_oss"]),
        ("olmoe", "norm_topk_prob", json!("yes"), &["true or false"]),
        ("olmoe", "num_experts_per_tok", json!(9), &["more than the 8 experts"]),
        ("olmoe", "num_experts", json!(u64::MAX), &["num_experts", "whole number"]),
        ("olmoe", "hidden_size", json!(0), &["hidden_size", "from 1"]),
        ("olmoe", "quantization_config", json!({"quant_method": "gptq"}), &["gptq", "fp8, mxfp4"]),
        ("olmoe", "quantization_config", json!({"quant_method": "awq"}), &["awq"]),
        ("olmoe", "quantization_config", fp8(json!([64, 64])), &["[64,64]", "[128, 128]"]),
        ("olmoe", "quantization_config", fp8(json!(null)), &["weight_block_size"]),
        ("deepseek_v3", "scoring_func", json!("tanh"), &["tanh", "sigmoid"]),
        ("deepseek_v3", "topk_method", json!("group_limited_greedy"), &["noaux_tc"]),
        ("deepseek_v3", "n_group", json!(null), &["`n_group` is null"]),
        ("deepseek_v3", "n_group", json!(5), &["5 equal groups"]),
        ("gpt_oss", "swiglu_limit", json!(null), &["`swiglu_limit` is null"]),
        ("gpt_oss", "swiglu_alpha", json!(1), &["1.702"]),
    ];
    for (name, key, value, parts) in cases {
        let draft = Draft::of(name).set(key, value);
        assert_refused(load(&draft), parts);
        // Only a quantization would be misread by more than the MoE layers.
        assert_eq!(Checkpoint::open(&draft).is_err(), key == "quantization_config");
    }
}

#[test]
fn dense_and_absent_layers_name_the_others() {
    let layer = |name, index| Checkpoint::open(fixture(name)).unwrap().layer(index, DType::F32, 1);
    for name in ["deepseek_v3", "deepseek_v3_fp8", "qwen2_moe", "qwen3_next", PARTS[0]] {
        assert_refused(layer(name, 0), &["layer 0 is dense; MoE layers: 1"]);
    }
    assert_refused(layer("mixtral", 2), &["no layer 2; the layers are 0 to 1; MoE layers: 0 to 1"]);
    assert_refused(layer("qwen2moe.gguf", 0), &["layer 0 has no router"]);
}

#[test]
fn tensors_must_agree_with_the_configuration() {
    assert_refused(load(Draft::of("olmoe").set("hidden_size", 64)), &[ROUTER, "[8, 32]", "[8, 64]"]);
    assert_refused(
        load(Draft::of("granitemoe").set("intermediate_size", 8)),
        &["input_linear", "[8, 16, 32]"],
    );
    assert_refused(load(Draft::of("gpt_oss_mxfp4").set("intermediate_size", 32)), &["gate_up_proj_blocks"]);
    assert_refused(load(Draft::of("deepseek_v3").set("n_shared_experts", 0)), &["shared_experts", "no use"]);
    assert_refused(load(Draft::of("qwen2_moe").set("model_type", "qwen3_moe")), &["shared_expert", "no use"]);

    let changed = |name, change: &dyn Fn(&mut Contents)| load(Draft::of(name).tensors(change));
    let retype = |dtype| changed("olmoe", &|all| all.get_mut(UP).unwrap().0 = dtype);
    assert_refused(retype(Dtype::F16), &[UP, "f16", "one type for all experts"]);
    assert_refused(retype(Dtype::I16), &[UP, "i16", "supported: f32"]);
    assert_refused(changed("olmoe", &|all| drop(all.remove(UP))), &["no tensor", "experts.2.up_proj.weight"]);
    let one = || (Dtype::F32, vec![], vec![0; 4]);
    for stray in ["mlp.experts.8.up_proj.weight", "mlp.gate.bias", "block_sparse_moe.gate.weight"] {
        let add = |all: &mut Contents| drop(all.insert(format!("model.layers.1.{stray}"), one()));
        assert_refused(changed("olmoe", &add), &[stray, "no use"]);
    }
    let scales = format!("{UP}_scale_inv");
    assert_refused(changed("deepseek_v3_fp8", &|all| drop(all.remove(&scales))), &[UP, "[128, 128]"]);
    assert_refused(changed("deepseek_v3_fp8", &|all| drop(all.insert(scales.clone(), one()))), &["[2, 2]"]);
}

#[test]
fn only_the_layers_shards_are_needed() {
    let [first, last] = [1, 3].map(|number| format!("model-0000{number}-of-00003.safetensors"));
    assert_eq!(values(Draft::of("qwen3_moe").without(&first)), values(fixture("qwen3_moe")));
    assert_refused(load(Draft::of("qwen3_moe").without(&last)), &[&last, "missing"]);
    let moved =
        |shard: &str| load(Draft::of("qwen3_moe").json(INDEX, |all| all["weight_map"][UP] = shard.into()));
    assert_refused(moved(&first), &[&first, UP, "the index puts it here"]);
    for outside in ["../model.safetensors", "/model.safetensors", "a/../../b", "", "a\nb"] {
        assert_refused(moved(outside), &[INDEX, "inside the directory"]);
    }
}

#[test]
fn missing_and_damaged_files_are_named() {
    assert_refused(load(fixture("absent")), &["absent", "cannot read"]);
    assert_refused(load(fixture("olmoe").join(SINGLE)), &["give its directory"]);
    assert_refused(load(Draft::of("olmoe").without("config.json")), &["no config.json"]);
    assert_refused(load(Draft::of("olmoe").without(SINGLE)), &["only safetensors"]);
    for (name, file) in [("olmoe", "config.json"), ("olmoe", SINGLE), ("qwen3_moe", INDEX)] {
        let changed = |change: fn(&mut Vec<u8>)| load(Draft::of(name).bytes(file, change));
        assert_refused(changed(|bytes| *bytes = LFS.into()), &[file, "Git LFS pointer"]);
        assert_refused(changed(|bytes| bytes.truncate(bytes.len() - 9)), &[file, "cut short"]);
        assert_refused(changed(|bytes| bytes.truncate(100)), &[file, "cut short"]);
        assert_refused(changed(Vec::clear), &[file, "empty"]);
    }
    let nested = ["{\"a\":", &"[".repeat(100_000)].concat();
    assert_refused(load(Draft::of("olmoe").bytes("config.json", |all| *all = nested.into())), &["recursion"]);
    let draft = Draft::of("olmoe").without(SINGLE);
    fs::create_dir(draft.path(SINGLE)).unwrap();
    assert_refused(load(draft), &["not a regular file"]);
}

#[test]
fn a_long_file_does_not_make_a_long_header_believable() {
    for file in ["config.json", SINGLE] {
        let draft = Draft::of("olmoe").bytes(SINGLE, |bytes| bytes[3] = 3);
        fs::File::options().write(true).open(draft.path(file)).unwrap().set_len(64 << 20).unwrap();
        assert_refused(load(draft), &[file, "at most"]);
    }
}
