//! The limit that a GGUF model's router puts on groups of experts.

use wgsparse_gpu::Result;
use wgsparse_ops::moe::{Config, GroupLimit, Routing};

use super::families::{Architecture, group_limit};
use super::settings::Settings;

const GROUPS: &str = "expert_group_count";
const KEPT: &str = "expert_group_used_count";

/// `config` is complete but for this limit.
pub(super) fn read(
    settings: &Settings,
    architecture: &Architecture,
    config: &Config,
) -> Result<Option<GroupLimit>> {
    if architecture.may_hide_groups && settings.get(GROUPS).is_none() {
        return of_published_model(settings, config);
    }
    let groups = settings.count(GROUPS, Some(0))?;
    let limit = if groups > 1 { group_limit(groups, settings.size(KEPT, None)?) } else { None };
    if limit.is_some() && config.routing == Routing::Softmax {
        let problem = "groups are supported only for a sigmoid router; DeepSeek-V2 scores them otherwise";
        return Err(settings.refuse(GROUPS, problem));
    }
    Ok(limit)
}

/// Early converters dropped the groups. The models of that time are told apart by their other keys.
fn of_published_model(settings: &Settings, config: &Config) -> Result<Option<GroupLimit>> {
    match (config.routing, config.experts, config.top_k) {
        // DeepSeek-V3, R1 and V3.1.
        (Routing::Sigmoid, 256, 8) if config.d == 7168 => Ok(group_limit(8, 4)),
        // Kimi-K2, and Moonlight.
        (Routing::Sigmoid, 384, 8) | (Routing::Sigmoid, 64, 6) => Ok(None),
        // DeepSeek-V2-Lite. The whole V2, which has groups, scales by 16.
        (Routing::Softmax, ..) if config.routed_scale == 1.0 => Ok(None),
        _ => Err(settings.refuse(
            GROUPS,
            format!(
                "the model may limit its router to groups of experts, and the file does not say. Convert it \
                 again, or add that key and `{KEPT}` from its `n_group` and `topk_group`"
            ),
        )),
    }
}
