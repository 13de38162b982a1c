mod families;
mod plain;
mod quantized;

use super::*;
use wgsparse_bench::resident::WeightMemory;
use wgsparse_bench::resident::moe::Resident;
use wgsparse_gpu::{DType, HostTensor, WeightFormat};
use wgsparse_reference::moe::{Family, Inputs, Layer};
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

/// A count of tokens that is sorted by expert, and one that is not.
const BOTH_PATHS: [usize; 2] = [2, 40];

fn top_three(dtype: DType, max_tokens: usize, [experts, d, i]: [usize; 3]) -> Config {
    Config { top_k: 3, ..Config::new(dtype, max_tokens, experts, d, i) }
}

fn inputs(config: &Config, tokens: usize) -> Inputs {
    Inputs::random(config, tokens, 1).unwrap()
}

fn run(context: &Context, memory: &mut impl WeightMemory, inputs: &Inputs) -> Resident {
    let resident = Resident::new(memory, inputs).unwrap();
    let moe = Moe::new(context, &inputs.config).unwrap();
    context.submit(|encoder| moe.record_layer(encoder, &resident.tensors())).unwrap();
    resident
}

fn check_in(context: &Context, memory: &mut impl WeightMemory, inputs: &Inputs) -> Resident {
    let (resident, layer) = (run(context, memory, inputs), Layer::new(inputs).unwrap());
    let indices = context.download(&resident.indices).unwrap().to_i32();
    layer.verify_choice(&indices).unwrap();
    assert_matches(context, &resident.y, &layer.y(&indices));
    resident
}

fn check_inputs(context: &Context, inputs: &Inputs) -> Resident {
    let mut guards = Guards::new(context);
    let resident = check_in(context, &mut guards, inputs);
    guards.assert_intact();
    resident
}

fn check(context: &Context, config: &Config, tokens: usize) {
    check_inputs(context, &inputs(config, tokens));
}

fn filled(dtype: DType, shape: &[usize], value: f32) -> HostTensor {
    HostTensor::from_f32(dtype, shape, &vec![value; shape.iter().product()]).unwrap()
}
