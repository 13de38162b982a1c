//! A Hugging Face model's settings, with the defaults of transformers.

use serde_json::{Map, Value, json};

use super::Settings;
use super::keys::Keys;
use super::rope_scaling::{self, Yarn};
use super::tensors::{Names, Reader};
use crate::Architecture;
use crate::api::Result;
use crate::api::rope::{self, NormOver};

const NAMES: Names = Names {
    embedding: "model.embed_tokens.weight",
    norm: "model.norm.weight",
    head: "lm_head.weight",
    layers: "model.layers.",
    attention_norm: "input_layernorm.weight",
    qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    qk_norms: ["self_attn.q_norm.weight", "self_attn.k_norm.weight"],
    sinks: "self_attn.sinks",
    o: "self_attn.o_proj",
    ffn_norm: "post_attention_layernorm.weight",
    dense: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
    moe_blocks: &["mlp.", "block_sparse_moe."],
};

/// A `model_type`, with the values of the keys that a file may leave out.
struct Family {
    name: &'static str,
    heads: usize,
    /// Without one, they follow from the heads and the width.
    key_heads: Option<usize>,
    head_size: Option<usize>,
    max_positions: usize,
    epsilon: f64,
    theta: f64,
    qk_norm: Option<NormOver>,
}

#[rustfmt::skip]
const FAMILIES: &[Family] = {
    const LLAMA: Family = Family {
        name: "llama", heads: 32, key_heads: None, head_size: None, max_positions: 2048, epsilon: 1e-6, theta: 1e4, qk_norm: None,
    };
    const QWEN3: Family = Family { max_positions: 32768, qk_norm: Some(NormOver::Heads), ..LLAMA };
    &[
        LLAMA,
        Family { name: "qwen3", key_heads: Some(32), head_size: Some(128), ..QWEN3 },
        Family { name: "qwen3_moe", key_heads: Some(4), ..QWEN3 },
        Family { name: "qwen2_moe", heads: 16, key_heads: Some(16), max_positions: 32768, ..LLAMA },
        Family { name: "olmoe", heads: 16, max_positions: 4096, epsilon: 1e-5, qk_norm: Some(NormOver::Projections), ..LLAMA },
        Family { name: "mixtral", key_heads: Some(8), max_positions: 131072, epsilon: 1e-5, theta: 1e6, ..LLAMA },
        Family { name: "granitemoe", ..LLAMA },
        Family { name: "gpt_oss", heads: 64, key_heads: Some(8), head_size: Some(64), max_positions: 131072, epsilon: 1e-5, theta: 1.5e5, ..LLAMA },
    ]
};

const GRANITE_SCALARS: [&str; 4] =
    ["attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"];
const WINDOW: &str = "sliding_window";
const ORIGINAL: &str = "original_max_position_embeddings";

pub(super) fn read(reader: &mut Reader) -> Result<Settings> {
    let keys = Keys::new(reader.checkpoint, "");
    let family =
        FAMILIES.iter().find(|family| family.name == reader.checkpoint.family()).ok_or_else(|| {
            let names: Vec<_> = FAMILIES.iter().map(|family| family.name).collect();
            keys.refuse("model_type", format!("whole models are supported for {}", names.join(", ")))
        })?;
    refuse_unimplemented(&keys, family.name)?;

    let [rows, cols] = reader.shape(NAMES.embedding)?;
    let (vocabulary, d) = (
        keys.optional_size("vocab_size")?.unwrap_or(rows),
        keys.optional_size("hidden_size")?.unwrap_or(cols),
    );
    let heads = ("num_attention_heads", keys.optional_size("num_attention_heads")?.unwrap_or(family.heads));
    let key_heads = size_or_null(&keys, "num_key_value_heads", family.key_heads)?.unwrap_or(heads.1);
    let sizes = keys.heads(
        [heads, ("num_key_value_heads", key_heads)],
        ("head_dim", family.head_size.unwrap_or(d / heads.1)),
    )?;

    let mut architecture = Architecture::new([vocabulary, d], sizes);
    architecture.max_positions =
        keys.optional_size("max_position_embeddings")?.unwrap_or(family.max_positions);
    architecture.epsilon = keys.positive("rms_norm_eps")?.unwrap_or(family.epsilon) as f32;
    architecture.qk_norm = family.qk_norm;
    architecture.clip = keys.positive("clip_qkv")?.map(|clip| clip as f32);
    if family.name == "granitemoe" {
        let [score, embedding, residual, logits] =
            GRANITE_SCALARS.map(|key| Result::<_>::Ok(keys.positive(key)?.unwrap_or(1.0) as f32));
        (architecture.score_scale, architecture.embedding_scale) = (Some(score?), embedding?);
        (architecture.residual_scale, architecture.logit_scale) = (residual?, logits?.recip());
    }
    read_rope(&keys, family, &mut architecture)?;

    let flag = |key, default| keys.get(key).map(|given| given.unwrap_or(default));
    let [qkv_bias, o_bias] = match family.name {
        "qwen2_moe" => [flag("qkv_bias", true)?, false],
        "mixtral" => [false; 2],
        name => [flag("attention_bias", name == "gpt_oss")?; 2],
    };
    let layers = match reader.checkpoint.layers() {
        0 => keys.size("num_hidden_layers")?,
        layers => layers,
    };
    Ok(Settings {
        windows: windows(&keys, family.name, layers, architecture.max_positions)?,
        architecture,
        names: NAMES,
        biases: [qkv_bias, o_bias, family.name == "llama" && flag("mlp_bias", false)?].map(Some),
        has_sinks: family.name == "gpt_oss",
        may_tie: flag("tie_word_embeddings", false)?,
    })
}

/// `default` stands for an absent key, and not for a null one.
fn size_or_null(keys: &Keys, key: &str, default: Option<usize>) -> Result<Option<usize>> {
    if keys.names().contains(&key) { keys.optional_size(key) } else { Ok(default) }
}

/// transformers ignores some of these keys in these families, but a model's own code may not.
fn refuse_unimplemented(keys: &Keys, family: &str) -> Result<()> {
    keys.allow_only("hidden_act", &[json!("silu"), json!("swish")])?;
    keys.allow_only("partial_rotary_factor", &[json!(1)])?;
    keys.allow_only("is_causal", &[json!(true)])?;
    for key in ["rope_interleaved", "use_qk_norm", "use_bidirectional_attention"] {
        keys.allow_only(key, &[json!(false)])?;
    }
    let absent = [
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "query_pre_attn_scalar",
        "attention_chunk_size",
        "dual_chunk_attention_config",
        "no_rope_layers",
    ];
    absent
        .into_iter()
        .chain((family != "olmoe").then_some("clip_qkv"))
        .try_for_each(|key| keys.allow_only(key, &[]))?;
    if family != "granitemoe" {
        keys.allow_only(GRANITE_SCALARS[0], &[])?;
        GRANITE_SCALARS[1..].iter().try_for_each(|key| keys.allow_only(key, &[json!(1)]))?;
    }
    Ok(())
}

fn windows(keys: &Keys, family: &str, layers: usize, max_positions: usize) -> Result<Vec<Option<usize>>> {
    let is_qwen = family.starts_with("qwen");
    let window = match family {
        _ if is_qwen && keys.get("use_sliding_window")? != Some(true) => None,
        _ if is_qwen => size_or_null(keys, WINDOW, Some(4096))?,
        "gpt_oss" => size_or_null(keys, WINDOW, Some(128))?,
        "mixtral" => keys.optional_size(WINDOW)?,
        _ if keys.optional_size(WINDOW)?.is_none_or(|window| window >= max_positions) => None,
        _ => return Err(keys.refuse(WINDOW, "a window is not implemented for this family")),
    };
    let boundary = keys.get("max_window_layers")?.unwrap_or(28);
    let slides = |layer: usize| match family {
        "qwen3" => layer >= boundary,
        "qwen2_moe" => layer < boundary && layer.is_multiple_of(2),
        "gpt_oss" => layer.is_multiple_of(2),
        _ => true,
    };
    let usual: Vec<_> = (0..layers).map(|layer| window.filter(|_| slides(layer))).collect();

    const KEY: &str = "layer_types";
    let Some(types) = keys.get::<Vec<String>>(KEY)? else { return Ok(usual) };
    let of_type = |name: &String| match name.as_str() {
        "full_attention" => Ok(None),
        "sliding_attention" if window.is_some() => Ok(window),
        _ => Err(keys.refuse(KEY, "a layer has full_attention, or sliding_attention if there is a window")),
    };
    let listed: Vec<_> = types.iter().map(of_type).collect::<Result<_>>()?;
    match family {
        _ if listed.len() != layers => Err(keys.refuse(KEY, format!("the model has {layers} layers"))),
        "qwen3" | "qwen2_moe" | "gpt_oss" => Ok(listed),
        _ if listed == usual => Ok(usual),
        _ => Err(keys.refuse(KEY, "layers of different types are not implemented for this family")),
    }
}

/// Older files have `rope_theta` and `rope_scaling`, and newer ones `rope_parameters`.
fn read_rope(keys: &Keys, family: &Family, architecture: &mut Architecture) -> Result<()> {
    let given = |key| {
        Result::<_>::Ok(
            keys.get::<Map<String, Value>>(key)?
                .filter(|object| !object.is_empty())
                .map(|object| (key, object)),
        )
    };
    let (key, object) = given("rope_scaling")?.or(given("rope_parameters")?).unwrap_or_else(|| {
        let gpt_oss = [
            ("rope_type", json!("yarn")),
            ("factor", json!(32)),
            ("truncate", json!(false)),
            (ORIGINAL, json!(4096)),
        ];
        let defaults = gpt_oss.into_iter().filter(|_| family.name == "gpt_oss");
        ("rope_parameters", defaults.map(|(key, value)| (key.into(), value)).collect())
    });
    let rope = keys.within(key, object);
    let base = rope.positive("rope_theta")?.or(keys.positive("rope_theta")?).unwrap_or(family.theta);
    let original =
        keys.positive(ORIGINAL)?.or(rope.positive(ORIGINAL)?).unwrap_or(architecture.max_positions as f64);
    let mut frequencies = rope::frequencies(architecture.head_size(), base);

    let type_key = if rope.names().contains(&"rope_type") { "rope_type" } else { "type" };
    let own: &[&str] = match rope.get::<String>(type_key)?.as_deref() {
        None | Some("default") => &[],
        Some("linear") => {
            rope_scaling::linear(&mut frequencies, rope.required_positive("factor")?);
            &["factor"]
        }
        Some("llama3") => {
            let turns =
                [rope.required_positive("low_freq_factor")?, rope.required_positive("high_freq_factor")?];
            rope_scaling::llama3(&mut frequencies, rope.required_positive("factor")?, original, turns);
            &["factor", "low_freq_factor", "high_freq_factor"]
        }
        Some("yarn") => {
            let [fast, slow] = Yarn::USUAL_BETAS;
            let yarn = Yarn {
                factor: rope.positive("factor")?.unwrap_or(architecture.max_positions as f64 / original),
                original,
                betas: [
                    rope.positive("beta_fast")?.unwrap_or(fast),
                    rope.positive("beta_slow")?.unwrap_or(slow),
                ],
                truncates: rope.get("truncate")?.unwrap_or(true),
            };
            yarn.apply(&mut frequencies, base);
            let usual = match (rope.get::<f64>("mscale")?, rope.get::<f64>("mscale_all_dim")?) {
                (Some(own), Some(all)) if own != 0.0 && all != 0.0 => {
                    yarn.magnitude(own) / yarn.magnitude(all)
                }
                _ => yarn.magnitude(1.0),
            };
            architecture.magnitude = rope.positive("attention_factor")?.unwrap_or(usual) as f32;
            // Qwen's users add YaRN to a file and leave its `max_position_embeddings`.
            architecture.max_positions = architecture.max_positions.max((original * yarn.factor) as usize);
            &["factor", "beta_fast", "beta_slow", "truncate", "mscale", "mscale_all_dim", "attention_factor"]
        }
        Some(_) => return Err(rope.refuse(type_key, "supported: default, linear, llama3, yarn")),
    };
    rope.allow_only("partial_rotary_factor", &[json!(1)])?;
    rope.refuse_unknown(
        &[&["rope_type", "type", "rope_theta", "partial_rotary_factor", ORIGINAL], own].concat(),
        |_| true,
    )?;
    architecture.frequencies = frequencies;
    Ok(())
}
