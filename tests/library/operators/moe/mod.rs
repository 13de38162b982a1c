mod families;
mod plain;
mod quantized;
mod ranges;
mod residual_block;
mod router;

use wgsparse::moe::*;
use wgsparse::reference::Placed;
use wgsparse::{Context, DType, HostTensor, WeightFormat};
use wgsparse_gpu::with;
use wgsparse_reference::moe::{Family, Inputs, Layer};

use crate::support::{self, Outcome, assert_error, filled, random};

/// A count of tokens that is sorted by expert, and one that is not.
const BOTH_PATHS: [usize; 2] = [2, 40];

fn top_three(dtype: DType, max_tokens: usize, [experts, d, i]: [usize; 3]) -> Config {
    with!(Config::new(dtype, max_tokens, experts, d, i), top_k = 3)
}

fn inputs(config: &Config, tokens: usize) -> Inputs {
    Inputs::random(config, tokens, 1).unwrap()
}

fn guarded(context: &Context, inputs: &Inputs) -> Outcome {
    support::guarded::<MoeKernels>(context, &inputs.config, &inputs.sources())
}

fn unguarded(context: &Context, inputs: &Inputs) -> Outcome {
    support::unguarded::<MoeKernels>(context, &inputs.config, &inputs.sources())
}

fn verify(inputs: &Inputs, outcome: Outcome) -> Outcome {
    let (indices, layer) = (outcome.host("indices").to_i32(), Layer::new(inputs).unwrap());
    layer.verify_choice(&indices).unwrap();
    outcome.matching([&layer.y(&indices)])
}

fn check_unguarded(context: &Context, inputs: &Inputs) -> Outcome {
    verify(inputs, unguarded(context, inputs))
}

fn check_inputs(context: &Context, inputs: &Inputs) -> Outcome {
    verify(inputs, guarded(context, inputs))
}

/// The tensors of a call, which is not made.
fn placed(context: &Context, inputs: &Inputs) -> Placed {
    let sources = inputs.sources();
    Placed::new(context, &sources.signature::<MoeKernels>(&inputs.config).unwrap(), &sources).unwrap()
}

fn check(context: &Context, config: &Config, tokens: usize) {
    check_inputs(context, &inputs(config, tokens));
}
