//! Generated layers of each family, for the suite and the tests.

use wgsparse_gpu::host::random;
use wgsparse_gpu::{DType, HostTensor, HostWeights, Result, TensorSpec, named_choices, with};
use wgsparse_ops::moe::{Activation, Config, GroupLimit, Parameter, Routing, SharedExpert};

use super::Inputs;
use crate::Sources;

/// The options of a published family, which are named by its `model_type`; or the caller's own routing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Olmoe,
    Qwen3Moe,
    Mixtral,
    GraniteMoe,
    Qwen2Moe,
    Qwen3Next,
    GptOss,
    DeepseekV3,
    KimiK2,
    Glm4Moe,
    DeepseekV32,
    Glm4MoeLite,
    Qwen35Moe,
    Given,
}
named_choices!(Family, "family", {
    Olmoe => "olmoe", Qwen3Moe => "qwen3_moe", Mixtral => "mixtral", GraniteMoe => "granitemoe",
    Qwen2Moe => "qwen2_moe", Qwen3Next => "qwen3_next", GptOss => "gpt_oss", DeepseekV3 => "deepseek_v3",
    KimiK2 => "kimi_k2", Glm4Moe => "glm4_moe", DeepseekV32 => "deepseek_v32",
    Glm4MoeLite => "glm4_moe_lite", Qwen35Moe => "qwen3_5_moe", Given => "given",
});

impl Family {
    /// `plain` with this family's options. It keeps its sizes and formats.
    pub fn configure(self, plain: Config) -> Config {
        let Config { intermediate, formats, .. } = plain;
        let shared = |experts: usize, is_gated| {
            Some(with!(SharedExpert::new(experts * intermediate), is_gated, formats))
        };
        let renormalized = with!(plain.clone(), renormalize = true);
        let sigmoid = with!(
            renormalized.clone(),
            routing = Routing::Sigmoid,
            has_selection_bias = true,
            routed_scale = 2.5,
            shared = shared(1, false)
        );
        match self {
            Self::Olmoe => plain,
            Self::Qwen3Moe | Self::Mixtral | Self::GraniteMoe => renormalized,
            Self::Qwen2Moe => with!(plain, shared = shared(4, true)),
            Self::Qwen3Next | Self::Qwen35Moe => with!(renormalized, shared = shared(1, true)),
            Self::GptOss => with!(
                renormalized,
                has_router_bias = true,
                has_expert_biases = true,
                activation = Activation::Clamped { limit: 7.0 }
            ),
            Self::DeepseekV3 | Self::DeepseekV32 => {
                with!(sigmoid, group_limit = Some(GroupLimit { groups: 8, kept: 4 }))
            }
            Self::KimiK2 | Self::Glm4Moe | Self::Glm4MoeLite => sigmoid,
            Self::Given => with!(plain, routing = Routing::Given),
        }
    }
}

impl Inputs {
    pub fn sources(&self) -> Sources {
        let (indices, weights) = self.given.as_ref().map(|[indices, weights]| (indices, weights)).unzip();
        let tokens = Sources::new().with("x", &self.x).with("indices", indices).with("weights", weights);
        self.parameters
            .iter()
            .fold(tokens, |all, (parameter, weights)| all.with_weights(parameter.name(), weights))
    }

    /// Normal tokens, and weights that keep each product's results near unit size. It is quick at any size,
    /// except with given routing.
    pub fn random(config: &Config, tokens: usize, seed: u32) -> Result<Self> {
        Self::scaled(config, tokens, seed, |_| 1.0)
    }

    /// The same, with a factor on each parameter.
    pub fn scaled(
        config: &Config,
        tokens: usize,
        seed: u32,
        factor: impl Fn(Parameter) -> f32,
    ) -> Result<Self> {
        let seed = |tensor: u32| random::bits(seed, tensor, 0);
        let generate = |(parameter, TensorSpec { dtype, format, shape, .. }): (Parameter, TensorSpec)| {
            let by_width = 1.0 / (shape[shape.len() - 1].max(1) as f32).sqrt();
            let (tensor, deviation) = match parameter {
                Parameter::Gate => (1, by_width),
                Parameter::Up => (2, by_width),
                Parameter::Down => (3, by_width),
                Parameter::Router => (4, by_width),
                // Enough to change choices, and little enough to leave the load even.
                Parameter::SelectionBias => (5, 0.01),
                Parameter::RouterBias => (6, 0.1),
                Parameter::DownBias => (7, 0.5),
                // These reach the limit of the clamped activation.
                Parameter::GateBias | Parameter::UpBias => (8 + parameter as u32, 4.0),
                _ => (8 + parameter as u32, by_width),
            };
            Ok((
                parameter,
                HostWeights::random(format, dtype, &shape, seed(tensor), deviation * factor(parameter))?,
            ))
        };
        let given = (config.routing == Routing::Given).then(|| random_routing(config, tokens, seed(32)));
        Ok(Self {
            config: config.clone(),
            x: HostTensor::random(config.dtype, &[tokens, config.d], seed(0), 1.0)?,
            parameters: config.parameters().into_iter().map(generate).collect::<Result<_>>()?,
            given: given.transpose()?,
        })
    }
}

/// A quarter of the choices are absent, and have NaN for a weight.
fn random_routing(config: &Config, tokens: usize, seed: u32) -> Result<[HostTensor; 2]> {
    let table = |dtype, value: &(dyn Fn(u32) -> f64 + Sync), absent: f64| {
        HostTensor::from_rows(dtype, &[tokens, config.top_k], |token, values| {
            for (slot, entry) in values.iter_mut().enumerate() {
                let bits = random::bits(seed, token as u32, slot as u32);
                *entry = if bits.is_multiple_of(4) || config.experts == 0 { absent } else { value(bits / 4) };
            }
        })
    };
    Ok([
        table(DType::I32, &|bits| (bits as usize % config.experts) as f64, -1.0)?,
        table(DType::F32, &|bits| f64::from(bits >> 20) / 1024.0, f64::NAN)?,
    ])
}
