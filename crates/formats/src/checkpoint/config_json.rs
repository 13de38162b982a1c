//! What a config.json says of a model and its MoE layers.

use serde_json::{Map, Value, json};
use std::path::Path;
use wgsparse_gpu::Result;
use wgsparse_ops::moe::{Config, Routing};

use super::families::{Extras, FAMILIES, Family, Renormalize, SWIGLU_LIMIT};
use super::settings::Settings;
use super::{Description, MoeLayers, families, naming};
use crate::stored::file::{DataFile, fault};

const MOST_BYTES: u64 = 8 << 20;
const EXPERT_KEYS: [&str; 3] = ["num_experts", "num_local_experts", "n_routed_experts"];
const FAMILY: &str = "model_type";
const LAYERS: &str = "num_hidden_layers";
const SWIGLU_ALPHA: f32 = 1.702;

pub(super) fn read(path: &Path) -> Result<Description> {
    let mut keys: Map<String, Value> = DataFile::open(path)?.json(MOST_BYTES)?;
    check_layers_are_alike(&Settings::new(path, &keys))?;
    if let Some(Value::Object(mut text)) = keys.get("text_config").cloned() {
        check_layers_are_alike(&Settings::new(path, &text))?;
        // A null here must not hide the whole model's quantization.
        text.retain(|key, value| !(key == "quantization_config" && value.is_null()));
        keys.extend(text);
    }
    let settings = Settings::new(path, &keys);
    check_quantization(&settings)?;
    let known = settings.choose(FAMILY, FAMILIES, |family| family.name);
    let layers = settings.size(LAYERS, known.as_ref().ok().map(|family| family.sizes[0]));
    Ok(Description {
        path: path.to_owned(),
        family: settings.text(FAMILY).to_owned(),
        layers: *layers.as_ref().unwrap_or(&0),
        moe: known.and_then(|family| layers.and_then(|_| moe_layers(&settings, family))),
        keys,
        unread: Default::default(),
    })
}

fn moe_layers(settings: &Settings, family: &Family) -> Result<MoeLayers> {
    check_functions(settings, family.extras)?;
    let config = layer_config(settings, family)?;
    config.validate().map_err(|error| fault(settings.path, error))?;
    let naming = if family.extras == Extras::Clamped { &naming::GPT_OSS } else { &naming::HUGGING_FACE };
    Ok(MoeLayers { config, may_have_selection_bias: false, naming })
}

fn layer_config(settings: &Settings, family: &Family) -> Result<Config> {
    let [_, d, width, experts, top_k] = family.sizes.map(Some);
    let experts_key = EXPERT_KEYS.into_iter().find(|key| settings.given(key).is_some());
    let mut config = families::plain_layer(
        settings.size("hidden_size", d)?,
        settings.size(family.width_key, width)?,
        settings.size(experts_key.unwrap_or(EXPERT_KEYS[0]), experts)?,
        settings.size("num_experts_per_tok", top_k)?,
    );
    config.renormalize = match family.renormalize {
        Renormalize::Always => true,
        Renormalize::ByKey(default) => settings.flag("norm_topk_prob", default)?,
    };
    match family.extras {
        Extras::None => {}
        Extras::GatedShared(width) => {
            let width = settings.count("shared_expert_intermediate_size", Some(width))?;
            config.shared = families::shared_expert(width, true);
        }
        Extras::Clamped => families::clamp(&mut config, settings.number("swiglu_limit", SWIGLU_LIMIT)?),
        Extras::Grouped { groups, kept, scale } => {
            config.routing = Routing::Sigmoid;
            config.has_selection_bias = true;
            let groups = settings.size("n_group", Some(groups))?;
            config.group_limit = families::group_limit(groups, settings.size("topk_group", Some(kept))?);
            config.routed_scale = settings.number("routed_scaling_factor", scale)?;
            let count = settings.count("n_shared_experts", Some(1))?;
            config.shared = families::shared_expert(config.intermediate.saturating_mul(count), false);
        }
    }
    Ok(config)
}

/// transformers ignores some of these keys, but a model's own code may not: it would be another layer.
fn check_functions(settings: &Settings, extras: Extras) -> Result<()> {
    let is_grouped = matches!(extras, Extras::Grouped { .. });
    settings.allow_only("scoring_func", &[if is_grouped { "sigmoid" } else { "softmax" }])?;
    settings.allow_only("topk_method", &[if is_grouped { "noaux_tc" } else { "greedy" }])?;
    settings.allow_only("hidden_act", &["silu", "swish"])?;
    if extras != Extras::Clamped && settings.given("swiglu_limit").is_some() {
        return Err(settings.refuse("swiglu_limit", "a limit is supported only for gpt_oss"));
    }
    if extras == Extras::Clamped && settings.number("swiglu_alpha", SWIGLU_ALPHA)? != SWIGLU_ALPHA {
        return Err(settings.refuse("swiglu_alpha", format!("supported: {SWIGLU_ALPHA}")));
    }
    Ok(())
}

fn check_layers_are_alike(settings: &Settings) -> Result<()> {
    const KEY: &str = "per_layer_config";
    match settings.given(KEY).filter(|&overrides| *overrides != json!({}) && *overrides != json!([])) {
        Some(_) => Err(settings.refuse(KEY, "layers with settings of their own are not supported")),
        None => Ok(()),
    }
}

/// Each tensor shows its own format. This refuses schemes whose tensors would be missed or misread.
fn check_quantization(settings: &Settings) -> Result<()> {
    const KEY: &str = "quantization_config";
    let Some(values) = settings.given(KEY) else {
        return Ok(());
    };
    let values = values.as_object().ok_or_else(|| settings.refuse(KEY, "expected an object"))?;
    let scheme = Settings::new(settings.path, values);
    if *scheme.choose("quant_method", &["fp8", "mxfp4"], |method| method)? == "fp8" {
        scheme.allow_only("fmt", &["e4m3"])?;
        // Without the key, the shapes of the scales decide.
        if scheme.get("weight_block_size").is_some_and(|size| *size != json!([128, 128])) {
            let supported = "supported: FP8 with a scale for each block of [128, 128]";
            return Err(scheme.refuse("weight_block_size", supported));
        }
    }
    Ok(())
}
