//! A GGUF model's settings, with the defaults of llama.cpp.

use serde_json::json;

use super::Settings;
use super::keys::Keys;
use super::rope_scaling::{self, Yarn};
use super::tensors::{Names, Reader};
use crate::Architecture;
use crate::api::rope::{self, NormOver, Pairs};
use crate::api::{DType, Result};

const NAMES: Names = Names {
    embedding: "token_embd.weight",
    norm: "output_norm.weight",
    head: "output.weight",
    layers: "blk.",
    attention_norm: "attn_norm.weight",
    qkv: ["attn_q", "attn_k", "attn_v"],
    qk_norms: ["attn_q_norm.weight", "attn_k_norm.weight"],
    sinks: "attn_sinks.weight",
    o: "attn_output",
    ffn_norm: "ffn_norm.weight",
    dense: ["ffn_gate", "ffn_up", "ffn_down"],
    moe_blocks: &["ffn_", "exp_"],
};

/// Mixtral's is `llama`. The converter permutes the rows of q and k where neighbours rotate.
const ARCHITECTURES: [(&str, Pairs, Option<NormOver>); 7] = [
    ("llama", Pairs::Neighbours, None),
    ("qwen3", Pairs::Halves, Some(NormOver::Heads)),
    ("qwen3moe", Pairs::Halves, Some(NormOver::Heads)),
    ("qwen2moe", Pairs::Halves, None),
    ("olmoe", Pairs::Halves, Some(NormOver::Projections)),
    ("granitemoe", Pairs::Neighbours, None),
    ("gpt-oss", Pairs::Halves, None),
];

/// All keys under `attention.` and `rope.` that are read. Any other would change the result.
const KNOWN: &[&str] = &[
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "attention.layer_norm_rms_epsilon",
    "attention.scale",
    "attention.clamp_kqv",
    "attention.causal",
    WINDOW,
    "rope.dimension_count",
    "rope.freq_base",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "rope.scaling.attn_factor",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
];
const WINDOW: &str = "attention.sliding_window";

pub(super) fn read(reader: &mut Reader) -> Result<Settings> {
    let name = reader.checkpoint.family();
    let &(name, pairs, qk_norm) = ARCHITECTURES.iter().find(|known| known.0 == name).ok_or_else(|| {
        let names = ARCHITECTURES.map(|known| known.0).join(", ");
        Keys::new(reader.checkpoint, "general.")
            .refuse("architecture", format!("whole models are supported for {names}"))
    })?;
    let (keys, is_gpt_oss) = (Keys::new(reader.checkpoint, format_args!("{name}.")), name == "gpt-oss");
    let is_judged =
        |key: &str| key.starts_with("attention.") || key.starts_with("rope.") || key.ends_with("softcapping");
    keys.refuse_unknown(KNOWN, is_judged)?;
    keys.allow_only("attention.causal", &[json!(true)])?;
    keys.allow_only("pooling_type", &[json!(0)])?;
    if name == "granitemoe" {
        // There, false stands for a model without RoPE.
        keys.allow_only("rope.scaling.finetuned", &[json!(true)])?;
    }

    let (vocabulary, d) = (reader.shape::<2>(NAMES.embedding)?[0], keys.size("embedding_length")?);
    let heads = ("attention.head_count", keys.size("attention.head_count")?);
    let key_heads = keys.optional_size("attention.head_count_kv")?.unwrap_or(heads.1);
    let sizes =
        keys.heads([heads, ("attention.head_count_kv", key_heads)], ("attention.key_length", d / heads.1))?;
    for key in ["attention.value_length", "rope.dimension_count"] {
        keys.allow_only(key, &[json!(sizes[2])])?;
    }

    let mut architecture = Architecture::new([vocabulary, d], sizes);
    (architecture.pairs, architecture.qk_norm) = (pairs, qk_norm);
    architecture.max_positions = keys.size("context_length")?;
    architecture.epsilon = keys.required_positive("attention.layer_norm_rms_epsilon")? as f32;
    let scalar = |key| unless_zero(&keys, key).map(|number| number.map(|number| number as f32));
    (architecture.clip, architecture.score_scale) =
        (scalar("attention.clamp_kqv")?, scalar("attention.scale")?);
    architecture.embedding_scale = scalar("embedding_scale")?.unwrap_or(1.0);
    architecture.residual_scale = scalar("residual_scale")?.unwrap_or(1.0);
    architecture.logit_scale = scalar("logit_scale")?.map_or(1.0, f32::recip);
    if name != "granitemoe" {
        ["embedding_scale", "residual_scale", "logit_scale"]
            .iter()
            .try_for_each(|key| keys.allow_only(key, &[json!(0), json!(1)]))?;
    }
    read_rope(&keys, reader, &mut architecture)?;

    let window = match keys.get::<usize>(WINDOW)? {
        _ if is_gpt_oss => Some(keys.size(WINDOW)?),
        Some(window) if (1..architecture.max_positions).contains(&window) => {
            return Err(keys.refuse(WINDOW, "a window is not implemented for this architecture"));
        }
        _ => None,
    };
    Ok(Settings {
        architecture,
        names: if is_gpt_oss { Names { ffn_norm: "post_attention_norm.weight", ..NAMES } } else { NAMES },
        windows: (0..keys.size("block_count")?)
            .map(|layer| window.filter(|_| layer.is_multiple_of(2)))
            .collect(),
        biases: [None; 3],
        has_sinks: is_gpt_oss,
        may_tie: true,
    })
}

/// In GGUF, zero stands for a scalar that is not set.
fn unless_zero(keys: &Keys, key: &str) -> Result<Option<f64>> {
    if keys.get(key)? == Some(0.0) { Ok(None) } else { keys.positive(key) }
}

fn read_rope(keys: &Keys, reader: &mut Reader, architecture: &mut Architecture) -> Result<()> {
    let base = keys.positive("rope.freq_base")?.unwrap_or(10000.0);
    let mut frequencies = rope::frequencies(architecture.head_size(), base);
    // Llama 3's scaling, as a divisor for each pair.
    if let Some(divisors) = reader.optional("rope_freqs.weight", &[frequencies.len()], None)? {
        let divisors = divisors.decode(DType::F32)?.to_f32();
        frequencies
            .iter_mut()
            .zip(divisors)
            .for_each(|(frequency, divisor)| *frequency /= f64::from(divisor));
    }
    let factor =
        unless_zero(keys, "rope.scaling.factor")?.or(unless_zero(keys, "rope.scale_linear")?).unwrap_or(1.0);
    let mut magnitude = keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0);
    match keys.get::<String>("rope.scaling.type")?.as_deref() {
        Some("none") => {}
        None | Some("linear") => rope_scaling::linear(&mut frequencies, factor),
        Some("yarn") => {
            let original = keys
                .optional_size("rope.scaling.original_context_length")?
                .unwrap_or(architecture.max_positions);
            let [fast, slow] = Yarn::USUAL_BETAS;
            let betas = [
                keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(fast),
                keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(slow),
            ];
            // GGUF has no key for it, and llama.cpp always truncates.
            let yarn = Yarn { factor, original: original as f64, betas, truncates: true };
            yarn.apply(&mut frequencies, base);
            magnitude *= keys.positive("rope.scaling.yarn_attn_factor")?.unwrap_or(yarn.magnitude(1.0));
        }
        Some(_) => return Err(keys.refuse("rope.scaling.type", "supported: none, linear, yarn")),
    }
    (architecture.frequencies, architecture.magnitude) = (frequencies, magnitude as f32);
    Ok(())
}
