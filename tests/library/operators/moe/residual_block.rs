//! The layer as a decoder's whole residual block.

use wgsparse::moe::{Parameter, Routing};
use wgsparse_reference::Bound;
use wgsparse_reference::norm::rms_norm;

use super::*;
use crate::support::{assert_close, random};

const EPSILON: f32 = 0.25;

#[track_caller]
fn check_block(context: &Context, config: &Config, tokens: usize) -> Outcome {
    let (stream, norm) = (random(DType::F32, &[tokens, config.d], 5), random(DType::F32, &[config.d], 6));
    let normed: Vec<_> =
        (0..tokens).flat_map(|token| rms_norm(&stream.row(token), &norm.row(0), EPSILON)).collect();
    let plain = Inputs {
        x: HostTensor::from_f64(DType::F32, stream.shape(), &normed).unwrap(),
        ..inputs(config, tokens)
    };
    let mut block = Inputs {
        config: with!(config.clone(), pre_norm = Some(EPSILON)),
        x: stream.clone(),
        ..plain.clone()
    };
    block.parameters.insert(Parameter::Norm, norm.into());

    let (outcome, layer) = (guarded(context, &block), Layer::new(&plain).unwrap());
    let indices = outcome.host("indices").to_i32();
    if config.dtype == DType::F32 {
        layer.verify_choice(&indices).unwrap();
    }
    let added: Vec<_> = outcome.host("y").to_f64().iter().zip(stream.to_f64()).map(|(y, x)| y - x).collect();
    assert_close(&added, &layer.values(&indices).unwrap(), Bound::Chain.of(config.dtype).unwrap());
    outcome
}

#[test]
fn the_norm_comes_first_and_the_result_joins_the_stream_on_every_path() {
    for (context, dtype) in support::contexts().iter().zip([DType::Bf16, DType::F32]) {
        for tokens in [2, 40, 70] {
            check_block(context, &top_three(dtype, 70, [6, 44, 20]), tokens);
        }
    }
    check_block(
        &support::context(),
        &with!(top_three(DType::F32, 2, [6, 44, 20]), routing = Routing::Given),
        2,
    );
}

#[test]
fn an_f32_routers_product_is_split_where_it_has_few_tiles() {
    let outcome = check_block(&support::context(), &top_three(DType::F32, 70, [6, 512, 8]), 67);
    assert!(outcome.plan.kernels.iter().any(|kernel| kernel.name == "sum logits"), "{}", outcome.plan);
    check(&support::context(), &with!(top_three(DType::Bf16, 70, [6, 512, 8]), has_f32_router = true), 70);
}
