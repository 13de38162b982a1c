//! Settings and tensors that would change the result are used, or else refused by name.

use serde_json::{Value, json};
use std::fs;
use wgsparse::Result;
use wgsparse::model::Weights;

use super::{data, read};
use crate::support::assert_error;

/// A model whose config.json has these keys besides its own.
fn edited(name: &str, keys: Value) -> Result<Weights> {
    let directory = tempfile::tempdir().unwrap();
    let mut config: Value =
        serde_json::from_slice(&fs::read(data(name).join("config.json")).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    fs::write(directory.path().join("config.json"), config.to_string()).unwrap();
    fs::copy(data(name).join("model.safetensors"), directory.path().join("model.safetensors")).unwrap();
    read(directory.path())
}

/// A GGUF file in which `old` has become `new`, which is as long.
fn patched(name: &str, old: &str, new: &str) -> Result<Weights> {
    let (mut bytes, file) = (fs::read(data(name)).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    fs::write(&file, bytes).unwrap();
    read(file.path())
}

#[test]
fn a_setting_that_is_not_implemented_is_named() {
    for (name, keys, cause) in [
        ("llama", json!({"model_type": "gemma2"}), "`model_type`"),
        ("llama", json!({"hidden_act": "gelu"}), "`hidden_act`"),
        ("llama", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        ("llama", json!({"rope_scaling": {"type": "dynamic", "factor": 2.0}}), "`rope_scaling.type`"),
        ("llama", json!({"rope_scaling": {"rope_type": "linear"}}), "`rope_scaling.factor` is missing"),
        ("llama", json!({"sliding_window": 4}), "`sliding_window`"),
        ("llama", json!({"final_logit_softcapping": 30.0}), "`final_logit_softcapping`"),
        ("llama", json!({"logits_scaling": 8.0}), "`logits_scaling`"),
        ("llama", json!({"clip_qkv": 8.0}), "`clip_qkv`"),
        ("qwen3", json!({"rope_parameters": {"rope_type": "longrope"}}), "`rope_parameters.rope_type`"),
        (
            "qwen3",
            json!({"rope_parameters": {"mrope_section": [4, 6, 6]}}),
            "`rope_parameters.mrope_section`",
        ),
        ("qwen3", json!({"layer_types": ["full_attention", "linear_attention"]}), "`layer_types`"),
        ("qwen3", json!({"layer_types": ["full_attention"]}), "2 layers"),
        ("mixtral", json!({"layer_types": ["full_attention", "sliding_attention"]}), "`layer_types`"),
    ] {
        assert_error(edited(name, keys), &[cause]);
    }
    assert_error(patched("gguf_qwen3.gguf", "yarn", "long"), &["`qwen3.rope.scaling.type`"]);
    let alibi = patched("gguf_llama.gguf", "llama.attention.value_length", "llama.attention.max_alibi_bi");
    assert_error(alibi, &["`llama.attention.max_alibi_bi`"]);
}

#[test]
fn sizes_and_tensors_must_agree() {
    for (name, keys, cause) in [
        ("llama", json!({"num_key_value_heads": 3}), "`num_key_value_heads`"),
        ("llama", json!({"num_attention_heads": 0}), "`num_attention_heads`"),
        ("llama", json!({"head_dim": 20}), "`head_dim`"),
        ("llama", json!({"rms_norm_eps": "small"}), "`rms_norm_eps`"),
        ("llama", json!({"vocab_size": 97}), "needs [97, 64]"),
        ("llama", json!({"num_hidden_layers": 3}), "`model.layers.2.self_attn.q_proj.weight` is missing"),
        ("llama", json!({"num_hidden_layers": 1}), "has no place"),
        ("llama", json!({"tie_word_embeddings": false}), "`lm_head.weight` is missing"),
        ("llama", json!({"attention_bias": true}), "q_proj.bias` is missing"),
        ("llama_biased", json!({"mlp_bias": false}), "down_proj.bias` has no place"),
    ] {
        assert_error(edited(name, keys), &[cause]);
    }
    assert_error(
        patched("gguf_llama.gguf", "rope_freqs.weight", "rope_other.weight"),
        &["`rope_other.weight` has no place"],
    );
}

#[test]
fn settings_that_change_nothing_are_accepted() {
    let neutral = json!({"sliding_window": 4096, "partial_rotary_factor": 1.0, "rope_interleaved": false, "clip_qkv": null});
    assert_eq!(edited("llama", neutral).unwrap().architecture, read(&data("llama")).unwrap().architecture);
}

#[test]
fn windows_follow_each_familys_rule_without_layer_types() {
    let windows =
        |name, keys| edited(name, keys).unwrap().layers.iter().map(|layer| layer.window).collect::<Vec<_>>();
    let sliding =
        json!({"layer_types": null, "use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1});
    assert_eq!(windows("qwen3", sliding.clone()), [None, Some(8)]);
    assert_eq!(windows("qwen2_moe", sliding.clone()), [Some(8), None]);
    assert_eq!(windows("qwen3_moe", sliding), [Some(8); 2]);
    assert_eq!(windows("gpt_oss", json!({"layer_types": null})), [Some(8), None]);
    assert_eq!(windows("qwen3", json!({"layer_types": null, "use_sliding_window": false})), [None; 2]);
}
