//! The arithmetic and the memory traffic that a run cannot avoid.

use wgsparse_gpu::HostWeights;
use wgsparse_model::Weights;

use super::{Phase, Workload};
use crate::measure::suite::Work;

/// The sum of `measure` over the layers' matrices, of which a token reads only its share of the experts.
fn in_layers(weights: &Weights, measure: impl Fn(&HostWeights) -> f64) -> f64 {
    let of_layer = |layer: &wgsparse_model::Layer| {
        let chosen = layer.ffn.top_k as f64 / layer.ffn.experts as f64;
        let ffn = layer
            .ffn_parameters
            .values()
            .map(|w| measure(w) * if w.shape().len() == 3 { chosen } else { 1.0 });
        layer.qkv.iter().chain([&layer.o]).map(|projection| measure(&projection.w)).chain(ffn).sum::<f64>()
    };
    weights.layers.iter().map(of_layer).sum()
}

fn elements(weights: &HostWeights) -> f64 {
    weights.rows() as f64 * weights.cols() as f64
}

/// Of one token, without attention.
pub(super) fn multiply_adds(weights: &Weights) -> f64 {
    in_layers(weights, elements) + elements(weights.head())
}

pub(super) fn of(workload @ &Workload { ref weights, phase, tokens, depth, .. }: &Workload) -> Work {
    let ([queries, keys, values], dtype) = (weights.architecture.qkv_widths(), workload.dtype());
    let seen_in = |window: Option<usize>| {
        (depth + 1..=depth + tokens).map(|length| length.min(window.unwrap_or(length)) as f64).sum::<f64>()
    };
    let seen: f64 = weights.layers.iter().map(|layer| seen_in(layer.window)).sum();
    let heads = if phase == Phase::Prefill { 1 } else { tokens } as f64;
    let products = tokens as f64 * in_layers(weights, elements) + heads * elements(weights.head());

    // As a file has them, in the model's type if they are plain.
    let bytes = |w: &HostWeights| w.rows() as f64 * w.format().row_bytes(dtype, w.cols()) as f64;
    let of_weights = tokens as f64 * (in_layers(weights, bytes) + bytes(weights.head()));
    Work {
        flops: Some(2.0 * (products + seen * 2.0 * queries as f64)),
        bytes: (phase == Phase::Decode)
            .then_some(of_weights + seen * ((keys + values) * dtype.size()) as f64),
    }
}
