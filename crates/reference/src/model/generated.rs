//! Models with generated weights, which take no host memory.

use std::cell::Cell;
use wgsparse_gpu::host::random;
use wgsparse_gpu::{DType, HostTensor, HostWeights, Result, WeightFormat, named_choices, with};
use wgsparse_model::{Architecture, Layer, Projection, Weights};
use wgsparse_ops::moe::{Activation, Config, Formats, Parameter, SharedExpert};
use wgsparse_ops::rope::{self, NormOver, Pairs};

use crate::moe;

/// Attention averages the tokens, and so adds much the same to each. With more of that, they would come to choose the
/// same experts, as those of a trained model do not.
const ATTENTION_SHARE: f32 = 0.25;

/// A real model's sizes, or small ones with some families' switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// In Q4_K_M, as is the next.
    Qwen3A3b,
    SmallQwen3,
    /// Dense layers, a tied head and Granite's scalars, as a GGUF file has them.
    SmallDense,
    /// OLMoE's norm and clip, gpt-oss's biases, sinks and window, and in odd layers Qwen2's shared expert.
    SmallMixed,
}
named_choices!(Shape, "shape", {
    Qwen3A3b => "qwen3-30b-a3b", SmallQwen3 => "small-qwen3", SmallDense => "small-dense", SmallMixed => "small-mixed",
});

impl Shape {
    pub fn layers(self) -> usize {
        if self == Self::Qwen3A3b { 48 } else { 2 }
    }

    fn is_qwen3(self) -> bool {
        matches!(self, Self::Qwen3A3b | Self::SmallQwen3)
    }

    fn architecture(self) -> Architecture {
        let (table, heads) = match self {
            Self::Qwen3A3b => ([151_936, 2048], [32, 4, 128]),
            Self::SmallQwen3 => ([1008, 256], [8, 2, 32]),
            Self::SmallDense | Self::SmallMixed => ([1003, 100], [6, 2, 24]),
        };
        let usual = with!(
            Architecture::new(table, heads),
            max_positions = 40960,
            frequencies = rope::frequencies(heads[2], 1e6)
        );
        match self {
            Self::Qwen3A3b | Self::SmallQwen3 => with!(usual, qk_norm = Some(NormOver::Heads)),
            Self::SmallDense => with!(
                usual,
                pairs = Pairs::Neighbours,
                score_scale = Some(0.3),
                embedding_scale = 6.0,
                residual_scale = 0.6,
                logit_scale = 3.0
            ),
            Self::SmallMixed => with!(
                usual,
                qk_norm = Some(NormOver::Projections),
                clip = Some(1.5),
                magnitude = 1.2,
                epsilon = 0.1
            ),
        }
    }

    fn ffn(self, d: usize, layer: usize) -> Config {
        let routed = |experts, width, top_k| {
            with!(Config::new(DType::F32, 1, experts, d, width), top_k, renormalize = true)
        };
        match self {
            Self::Qwen3A3b => routed(128, 768, 8),
            Self::SmallQwen3 => routed(8, 256, 2),
            Self::SmallDense => routed(1, 75, 1),
            Self::SmallMixed if layer.is_multiple_of(2) => with!(
                routed(5, 44, 2),
                activation = Activation::Clamped { limit: 1.0 },
                has_router_bias = true,
                has_expert_biases = true
            ),
            Self::SmallMixed => {
                with!(routed(5, 44, 2), shared = Some(with!(SharedExpert::new(52), is_gated = true)))
            }
        }
    }

    pub fn generate(self, layers: usize, seed: u32) -> Result<Weights> {
        let architecture = self.architecture();
        let (d, widths @ [q, k, _]) = (architecture.d, architecture.qkv_widths());
        let drawn = Cell::new(0);
        let next_seed = || random::bits(seed, drawn.replace(drawn.get() + 1), 0);
        let [coarse, fine] =
            if self.is_qwen3() { [WeightFormat::Q4K, WeightFormat::Q6K] } else { [WeightFormat::Plain; 2] };
        let matrix = |format, shape: [usize; 2], size: f32| {
            HostWeights::random(format, DType::Bf16, &shape, next_seed(), size / (shape[1] as f32).sqrt())
        };
        let vector = |length, deviation| HostTensor::random(DType::F32, &[length], next_seed(), deviation);
        let norm = |length| vector(length, 0.125).map(|weights| HostWeights::from(weights.with_mean(8)));
        let extra = |length| {
            (self == Self::SmallMixed).then(|| vector(length, 0.5).map(HostWeights::from)).transpose()
        };
        let projection = |format, shape, size| {
            Result::<_>::Ok(Projection { w: matrix(format, shape, size)?, bias: extra(shape[0])? })
        };

        let layer = |index: usize| {
            // Q4_K_M gives v and down more bits in the first and last eighth of the layers, and in every third between.
            let is_finer = index < layers / 8 || index >= 7 * layers / 8 || (index - layers / 8) % 3 == 2;
            let finer = if is_finer { fine } else { coarse };
            let qkv = [coarse, coarse, finer]
                .into_iter()
                .zip(widths)
                .map(|(format, width)| projection(format, [width, d], 1.0));
            let formats = Formats { down: finer, ..Formats::all(coarse) };
            let ffn =
                with!(self.ffn(d, index), dtype = DType::Bf16, formats, has_f32_router = self.is_qwen3());
            let mut ffn_parameters = moe::Inputs::random(&ffn, 0, next_seed())?.parameters;
            ffn_parameters.insert(Parameter::Norm, norm(d)?);
            Ok(Layer {
                norm: norm(d)?,
                qkv: Projection::join(&qkv.collect::<Result<Vec<_>>>()?)?,
                qk_norm: architecture.qk_norm.map(|_| norm(q + k)).transpose()?,
                window: (self == Self::SmallMixed && index.is_multiple_of(2)).then_some(24),
                sinks: extra(architecture.heads)?,
                o: projection(coarse, [d, q], if self == Self::Qwen3A3b { ATTENTION_SHARE } else { 1.0 })?,
                ffn,
                ffn_parameters,
            })
        };
        let (table, is_tied) = ([architecture.vocabulary, d], self == Self::SmallDense);
        Ok(Weights {
            embedding: matrix(coarse, table, if is_tied { 1.0 } else { (d as f32).sqrt() })?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            norm: norm(d)?,
            head: (!is_tied).then(|| matrix(fine, table, 1.0)).transpose()?,
            architecture,
        })
    }
}
