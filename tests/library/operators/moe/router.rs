//! Routers that are stored more precisely than the tokens.

use wgsparse::HostWeights;

use super::*;

/// Both matrix-vector paths, the sorted one, and that with its logits by tiles.
const TOKENS: [usize; 4] = [1, 5, 40, 70];

/// Tokens of ones, whose logits are 1 + e·`step` for each expert e.
fn close_logits(dtype: DType, stored: DType, step: f64, tokens: usize) -> Inputs {
    let mut inputs = inputs(&top_three(dtype, tokens, [16, 13, 8]), tokens);
    let router = HostTensor::from_rows(stored, &[16, 13], |expert, row| {
        row.fill(0.0);
        row[12] = 1.0 + expert as f64 * step;
    });
    inputs.x = filled(dtype, &[tokens, 13], 1.0);
    inputs.parameters.insert(Parameter::Router, router.unwrap().into());
    inputs.config.fit_router(&inputs.parameters);
    inputs
}

#[test]
fn close_logits_stay_apart() {
    use DType::{Bf16, F16, F32};
    for (dtype, stored, step) in [(Bf16, F32, 1e-4), (F16, F32, 1e-6), (Bf16, F16, 1.0 / 1024.0)] {
        for tokens in TOKENS {
            let (inputs, best) = (close_logits(dtype, stored, step, tokens), [15, 14, 13].repeat(tokens));
            assert_eq!(Layer::new(&inputs).unwrap().choose(), best);
            for context in &support::contexts()[..if dtype == Bf16 { 2 } else { 1 }] {
                assert_eq!(check_inputs(context, &inputs).host("indices").to_i32(), best, "{dtype} {stored}");
            }
        }
    }
}

#[test]
fn a_bf16_router_keeps_its_range_under_f16_tokens() {
    let mut inputs = close_logits(DType::F16, DType::Bf16, 1e5, 1);
    inputs.config.renormalize = true;
    assert_eq!(check_inputs(&support::context(), &inputs).host("indices").to_i32(), [15, 14, 13]);
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_shared_experts_gate_is_not_rounded_either() {
    for tokens in [1, 70] {
        let config = Family::Qwen3Next.configure(top_three(DType::Bf16, tokens, [16, 141, 8]));
        let mut inputs = inputs(&with!(config, has_f32_router = true), tokens);
        check_inputs(&support::context(), &inputs);

        // The gate's logit is 3, and with its weights in bf16 it would be 0.
        let mut gate = [0.0; 141];
        (gate[0], gate[140]) = (4099.0, -4096.0);
        let gate = HostTensor::from_f32(DType::F32, &[1, 141], &gate).unwrap();
        inputs.parameters.insert(Parameter::SharedRouter, gate.into());
        inputs.x = filled(DType::Bf16, &[tokens, 141], 1.0);
        check_inputs(&support::context(), &inputs);
    }
}

#[test]
fn an_upload_never_rounds_a_router() {
    let (context, Inputs { config, mut parameters, .. }) =
        (support::context(), close_logits(DType::Bf16, DType::F32, 1e-4, 1));
    let router = |config: &Config, parameters: &Parameters<HostWeights>| {
        let uploaded = config.upload(&context, parameters)?;
        context.download(wgsparse::AnyTensor::storage(&uploaded[&Parameter::Router]))
    };
    assert_eq!(router(&config, &parameters).unwrap().to_f32()[25], 1.0001);

    let config = with!(config, has_f32_router = false);
    assert_error(router(&config, &parameters), &["`w_router`", "`has_f32_router`"]);
    parameters.insert(Parameter::Router, filled(DType::F32, &[16, 13], 0.5).into());
    assert_eq!(router(&config, &parameters).unwrap().dtype(), DType::Bf16);
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_tiles_of_real_gpus_take_an_f32_router() {
    for (dtype, planned) in [(DType::Bf16, 512), (DType::F16, 1 << 14)] {
        let config = with!(top_three(dtype, planned, [128, 267, 8]), has_f32_router = true);
        check(&support::as_a_gpu(&support::context()), &config, 131);
    }
}
