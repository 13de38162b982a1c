//! What each family's files say of its layer.

use serde_json::{Value, json};
use wgsparse_gpu::WeightFormat::*;
use wgsparse_gpu::with;
use wgsparse_ops::moe::{Activation, Formats, GroupLimit, Routing, SharedExpert};

use super::*;

/// Each fixture, its family, and the layer that it was generated as.
fn expected() -> Vec<(&'static str, &'static str, Config)> {
    let raw = |e, d, i, top_k| with!(Config::new(DType::Bf16, 12, e, d, i), top_k);
    let normed = |e, d, i, top_k| with!(raw(e, d, i, top_k), renormalize = true);
    let gated = |s, formats| Some(with!(SharedExpert::new(s), is_gated = true, formats));
    let shared = |s, formats| Some(with!(SharedExpert::new(s), formats));
    let mixed = |gate, up, down| Formats { gate, up, down };
    let [plain, fp8, mxfp4, q8] = [Plain, Fp8, Mxfp4, Q8_0].map(Formats::all);
    let oss = |e, d, i, formats| {
        with!(
            normed(e, d, i, 3),
            activation = Activation::Clamped { limit: 7.0 },
            has_router_bias = true,
            has_expert_biases = true,
            formats
        )
    };
    let sigmoid = |base: Config, routed_scale, formats, shared| {
        with!(base, routing = Routing::Sigmoid, has_selection_bias = true, routed_scale, formats, shared)
    };
    let grouped = |d, i| with!(normed(16, d, i, 4), group_limit = Some(GroupLimit { groups: 4, kept: 2 }));
    let split = sigmoid(grouped(64, 32), 2.5, mixed(Q4_0, Q4_1, Q5_0), shared(64, mixed(Q5_1, Q8_0, Mxfp4)));
    let fused = with!(normed(8, 96, 32, 3), formats = mixed(Q8_0, Q8_0, Q5_1), shared = gated(32, q8));
    let k_types = with!(normed(3, 256, 256, 2), formats = mixed(Q4K, Q4K, Q6K));
    let qwen3_5 = with!(normed(8, 32, 16, 3), shared = gated(24, plain));
    let few_bits = with!(
        normed(4, 256, 32, 3),
        formats = mixed(Q2K, Q3K, Iq4Nl),
        shared = gated(32, mixed(Iq4Xs, Iq4Xs, Iq4Nl))
    );
    vec![
        ("deepseek_v32", "deepseek_v32", sigmoid(grouped(32, 16), 2.5, plain, shared(32, plain))),
        ("glm4_moe_lite", "glm4_moe_lite", sigmoid(normed(12, 32, 16, 4), 1.8, plain, shared(32, plain))),
        ("qwen3_5_moe", "qwen3_5_moe_text", qwen3_5.clone()),
        ("qwen3_5_moe_text", "qwen3_5_moe_text", qwen3_5),
        ("qwen35moe.gguf", "qwen35moe", few_bits),
        ("deepseek_v3", "deepseek_v3", sigmoid(grouped(48, 16), 2.5, plain, shared(32, plain))),
        ("deepseek_v3_fp8", "deepseek_v3", sigmoid(normed(4, 160, 136, 2), 2.5, fp8, shared(136, fp8))),
        ("glm4_moe", "glm4_moe", sigmoid(normed(12, 32, 16, 4), 1.5, plain, shared(16, plain))),
        ("gpt_oss", "gpt_oss", oss(8, 32, 32, plain)),
        ("gpt_oss_mxfp4", "gpt_oss", oss(6, 64, 96, mxfp4)),
        ("gpt_oss_oblong", "gpt_oss", oss(8, 48, 16, plain)),
        ("granitemoe", "granitemoe", normed(8, 32, 16, 3)),
        ("mixtral", "mixtral", normed(8, 48, 16, 2)),
        ("olmoe", "olmoe", raw(8, 32, 16, 3)),
        ("qwen2_moe", "qwen2_moe", with!(raw(8, 48, 16, 3), shared = gated(40, plain))),
        ("qwen3_moe", "qwen3_moe", normed(8, 48, 16, 3)),
        ("qwen3_moe_fused", "qwen3_moe", normed(8, 48, 16, 3)),
        ("qwen3_next", "qwen3_next", with!(normed(8, 48, 16, 3), shared = gated(16, plain))),
        (PARTS[0], "deepseek2", split),
        ("gpt_oss_gguf.gguf", "gpt-oss", oss(8, 64, 64, mxfp4)),
        ("qwen2moe.gguf", "qwen2moe", with!(raw(8, 48, 16, 3), shared = gated(40, plain))),
        ("qwen3moe_q4_k_m.gguf", "qwen3moe", k_types),
        ("qwen3next_fused.gguf", "qwen3next", fused),
    ]
}

#[test]
fn each_fixture_gives_its_layer_and_exactly_its_parameters() {
    for (name, family, expected) in expected() {
        let checkpoint = Checkpoint::open(fixture(name)).unwrap();
        assert_eq!((checkpoint.family(), checkpoint.layers()), (family, 2));
        let (config, parameters) = checkpoint.layer(1, DType::Bf16, 12).unwrap();
        // GGUF keeps routers in f32.
        assert_eq!(config, with!(expected, has_f32_router = name.ends_with(".gguf")), "{name}");
        assert_eq!(parameters.len(), config.parameters().len());
        for (parameter, spec) in config.parameters() {
            let weights = &parameters[&parameter];
            assert_eq!((weights.format(), weights.shape()), (spec.format, &spec.shape[..]), "{name}");
        }
    }
}

#[test]
fn absent_and_null_keys_mean_what_they_do_in_transformers() {
    let config = |draft: Draft| load(draft).unwrap().0;
    for (name, default) in [("qwen3_moe", false), ("qwen3_next", true), ("deepseek_v3", true)] {
        assert_eq!(config(Draft::of(name).unset("norm_topk_prob")).renormalize, default);
        assert!(!config(Draft::of(name).set("norm_topk_prob", Value::Null)).renormalize);
    }
    assert!(config(Draft::of("mixtral").set("norm_topk_prob", false)).renormalize);
    let bare =
        |name| config(Draft::of(name).unset("n_group").unset("topk_group").unset("routed_scaling_factor"));
    let (deepseek, glm) = (bare("deepseek_v3"), bare("glm4_moe"));
    assert_eq!((deepseek.group_limit, deepseek.routed_scale), (Some(GroupLimit { groups: 8, kept: 4 }), 2.5));
    assert_eq!((glm.group_limit, glm.routed_scale), (None, 1.0));
    let limit = |limit| Activation::Clamped { limit };
    assert_eq!(config(Draft::of("gpt_oss").unset("swiglu_limit")).activation, limit(7.0));
    assert_eq!(config(Draft::of("gpt_oss").set("swiglu_limit", 3)).activation, limit(3.0));
}

#[test]
fn a_language_model_is_found_inside_a_larger_one() {
    for prefix in ["language_model.model.", "model.language_model."] {
        let draft = Draft::of("deepseek_v3").set("model_type", "kimi_k2").set("scoring_func", "sigmoid");
        let draft = draft.set("topk_method", "noaux_tc");
        let draft =
            draft.json("config.json", |all| *all = json!({"model_type": "kimi_k25", "text_config": all}));
        let draft = draft.tensors(|all| {
            *all = all
                .iter()
                .map(|(name, tensor)| (name.replacen("model.", prefix, 1), tensor.clone()))
                .collect();
        });
        assert_eq!(Checkpoint::open(&draft).unwrap().family(), "kimi_k2");
        assert_eq!(load(&draft).unwrap().0, load(fixture("deepseek_v3")).unwrap().0);
        assert_eq!(values(&draft), values(fixture("deepseek_v3")));
    }
}

#[test]
fn gguf_keys_choose_the_router() {
    let set = |key, value: &[u8]| {
        let draft = Draft::of(PARTS[0]).patch(PARTS[0], key, 4, value);
        load(draft.path(PARTS[0])).unwrap().0
    };
    assert!(!set("expert_weights_norm", &[0]).renormalize);
    assert_eq!(set("expert_weights_scale", &[0; 4]).routed_scale, 1.0);
    assert_eq!(set("expert_group_count", &[1]).group_limit, None);
    let softmax = Draft::of(PARTS[0]).patch(PARTS[0], "expert_gating_func", 4, &[1]);
    let softmax = softmax.patch(PARTS[0], "expert_group_count", 4, &[0]);
    let config = load(softmax.path(PARTS[0])).unwrap().0;
    assert_eq!((config.routing, config.has_selection_bias), (Routing::Softmax, true));
}

#[test]
fn paths_are_all_the_files() {
    assert_eq!(Checkpoint::open(fixture(PARTS[0])).unwrap().paths(), PARTS.map(fixture));
    for name in ["qwen3_moe", "olmoe"] {
        let mut files: Vec<_> =
            fs::read_dir(fixture(name)).unwrap().map(|entry| entry.unwrap().path()).collect();
        let mut paths = Checkpoint::open(fixture(name)).unwrap().paths();
        files.sort();
        paths.sort();
        assert_eq!(paths, files);
    }
}

#[cfg(unix)]
#[test]
fn files_may_be_links_as_in_the_hubs_cache() {
    for (name, opened) in [("qwen3_moe", ""), (PARTS[0], PARTS[0])] {
        let cache = Draft::of(name);
        let files: Vec<_> = fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap()).collect();
        fs::create_dir(cache.path("snapshot")).unwrap();
        for (number, file) in files.iter().enumerate() {
            fs::rename(file.path(), cache.path(&format!("blob{number}"))).unwrap();
            let link = cache.path("snapshot").join(file.file_name());
            std::os::unix::fs::symlink(format!("../blob{number}"), link).unwrap();
        }
        assert_eq!(values(cache.path("snapshot").join(opened)), values(fixture(name)));
    }
}
