//! What a GGUF file's keys say of a model and its MoE layers.

use std::path::Path;
use wgsparse_gpu::Result;
use wgsparse_ops::moe::{Config, Routing};

use super::families::{ARCHITECTURES, Architecture, Rule, SWIGLU_LIMIT};
use super::settings::Settings;
use super::{Checkpoint, Description, MoeLayers, families, gguf_groups, gguf_parts, naming};
use crate::gguf::Header;
use crate::stored::Tensors;
use crate::stored::file::fault;

const FAMILY: &str = "general.architecture";
const LAYERS: &str = "block_count";
const GATING: &str = "expert_gating_func";

pub(super) fn open(path: &Path) -> Result<Checkpoint> {
    let (Header { keys, unread, .. }, listed) = gguf_parts::open(path)?;
    let general = Settings::new(path, &keys);
    let (family, known) = (general.text(FAMILY), general.choose(FAMILY, ARCHITECTURES, |known| known.name));
    let settings = Settings { prefix: format!("{family}."), ..general };
    let description = Description {
        path: path.to_owned(),
        family: family.to_owned(),
        layers: settings.size(LAYERS, None).unwrap_or(0),
        moe: known.and_then(|architecture| moe_layers(&settings, architecture, &listed.tensors)),
        keys,
        unread,
    };
    Ok(Checkpoint::new(path, description, Box::new(listed)))
}

fn moe_layers(settings: &Settings, architecture: &Architecture, tensors: &Tensors) -> Result<MoeLayers> {
    if settings.count("expert_count", Some(0))? == 0 {
        return Err(settings.refuse("expert_count", "this model is dense, and has no MoE layers"));
    }
    let has_selection_bias = tensors.keys().any(|name| name.contains(".exp_probs_b."));
    let mut config = experts(settings, architecture)?;
    read_router(settings, architecture.rule, has_selection_bias, &mut config)?;
    config.group_limit = gguf_groups::read(settings, architecture, &config)?;
    config.validate().map_err(|error| fault(settings.path, error))?;
    settings.size(LAYERS, None)?;
    let may_have_selection_bias = matches!(architecture.rule, Rule::ByKeys(_));
    Ok(MoeLayers { config, may_have_selection_bias, naming: &naming::GGUF })
}

fn experts(settings: &Settings, architecture: &Architecture) -> Result<Config> {
    let width = |key| settings.size(settings.get(key).map_or("feed_forward_length", |_| key), None);
    let mut config = families::plain_layer(
        settings.size("embedding_length", None)?,
        width("expert_feed_forward_length")?,
        settings.size("expert_count", None)?,
        settings.size("expert_used_count", None)?,
    );
    if architecture.is_clamped {
        families::clamp(&mut config, SWIGLU_LIMIT);
    }
    if architecture.has_gated_shared {
        config.shared = families::shared_expert(width("expert_shared_feed_forward_length")?, true);
    } else if let Rule::ByKeys(_) = architecture.rule {
        let count = settings.count("expert_shared_count", Some(0))?;
        config.shared = families::shared_expert(config.intermediate.saturating_mul(count), false);
    }
    Ok(config)
}

fn read_router(settings: &Settings, rule: Rule, has_selection_bias: bool, config: &mut Config) -> Result<()> {
    config.renormalize = rule == Rule::Renormalized;
    if let Rule::ByKeys(default) = rule {
        config.renormalize = settings.flag("expert_weights_norm", false)?;
        config.routing = match settings.count(GATING, Some(0))? {
            // Files without the key are DeepSeek-V2's, which has no bias, or those of later sigmoid routers.
            0 if default == Routing::Softmax && has_selection_bias => {
                return Err(
                    settings.refuse(GATING, "with a selection bias, it must be 1 (softmax) or 2 (sigmoid)")
                );
            }
            0 => default,
            1 => Routing::Softmax,
            2 => Routing::Sigmoid,
            _ => return Err(settings.refuse(GATING, "supported: 1 (softmax), 2 (sigmoid)")),
        };
        // Every sigmoid router here has one, so its absence is a fault.
        config.has_selection_bias = config.routing == Routing::Sigmoid;
    }
    // In these keys, zero stands for none.
    let scale = settings.number("expert_weights_scale", 0.0)?;
    config.routed_scale = if scale == 0.0 { 1.0 } else { scale };
    Ok(())
}
