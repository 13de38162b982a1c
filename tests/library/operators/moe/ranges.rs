//! Layers whose inputs and results fit their type, though their hidden values or decoded weights do not.

use WeightFormat::*;
use wgsparse::HostWeights;

use super::*;
use crate::support::mapped;

#[test]
fn f16_hidden_values_have_the_range_of_f32_at_every_count_of_tokens() {
    for context in support::contexts() {
        for (tokens, [gate, up, down]) in [8, 9]
            .into_iter()
            .flat_map(|tokens| [[300.0, 300.0, 1.0 / 1024.0], [0.002, 0.001, 1024.0]].map(|w| (tokens, w)))
        {
            let config = with!(Config::new(DType::F16, tokens, 4, 1, 1), top_k = 1, renormalize = true);
            let weights = |value| filled(DType::F16, &[4, 1, 1], value).into();
            let mut inputs = Inputs { x: filled(DType::F16, &[tokens, 1], 1.0), ..inputs(&config, tokens) };
            inputs.parameters.extend(
                [Parameter::Gate, Parameter::Up, Parameter::Down]
                    .into_iter()
                    .zip([gate, up, down].map(weights)),
            );
            let wanted = gate / (1.0 + (-gate).exp()) * up * down;
            let y = check_inputs(&context, &inputs).floats("y");
            assert!(y.iter().all(|y| (y / wanted - 1.0).abs() < 2e-3), "{y:?} are not {wanted}");
        }
    }
}

#[test]
fn a_weight_may_bring_an_experts_result_back_into_the_range_of_f16() {
    let config = Family::Given.configure(top_three(DType::F16, 40, [5, 19, 8]));
    let indices = HostTensor::from_i32(&[40, 3], &[4, 0, 2].repeat(40)).unwrap();
    for factor in [1e3, 1e-3] {
        let weights = filled(DType::F32, &[40, 3], 1.0 / (factor * factor));
        let mut inputs = Inputs { given: Some([indices.clone(), weights]), ..inputs(&config, 40) };
        for (parameter, shape) in [(Parameter::Up, [5, 8, 19]), (Parameter::Down, [5, 19, 8])] {
            let scaled = mapped(&random(DType::F16, &shape, 7), |_, value| value * f64::from(factor));
            inputs.parameters.insert(parameter, scaled.into());
        }
        for context in support::contexts() {
            assert!(check_inputs(&context, &inputs).floats("y").into_iter().all(f32::is_finite));
        }
    }
}

#[test]
fn biases_and_a_shared_expert_are_added_at_their_own_scale() {
    for (family, factor) in [(Family::GptOss, 1e-3), (Family::Qwen2Moe, 1e-3), (Family::Qwen2Moe, 100.0)] {
        let mut inputs = inputs(&family.configure(top_three(DType::F16, 40, [19, 40, 24])), 40);
        inputs.x = mapped(&inputs.x, |token, value| if token % 2 == 0 { value * factor } else { value });
        check_inputs(&support::context(), &inputs);
    }
}

#[test]
fn decoded_weights_may_lie_outside_the_range_of_the_type() {
    // The deviations of x, and of gate, up and down.
    for (dtype, formats, x, deviations) in [
        (DType::F16, [Mxfp4, Q8_0, Fp8], 1e-3, [3e4, 1e5, 1e-7]),
        (DType::F16, [Mxfp4, Q8_0, Fp8], 1e3, [1e-8, 1e-4, 1e5]),
        (DType::F16, [Fp8, Mxfp4, Mxfp4], 1e3, [1e-8, 1e-9, 1e8]),
        (DType::F32, [Mxfp4, Mxfp4, Fp8], 1e-33, [1e35, 1e35, 1e-33]),
        (DType::Bf16, [Fp8, Plain, Mxfp4], 1e31, [1e-32, 1e-32, 1e35]),
    ] {
        for tokens in BOTH_PATHS {
            let config = with!(top_three(dtype, 40, [5, 96, 64]), routing = Routing::Given);
            let [gate, up, down] = formats;
            let mut inputs = inputs(&with!(config, formats = Formats { gate, up, down }), tokens);
            inputs.x = mapped(&inputs.x, |_, value| value * x);
            for (index, parameter) in
                [Parameter::Gate, Parameter::Up, Parameter::Down].into_iter().enumerate()
            {
                let shape = inputs.parameters[&parameter].shape().to_vec();
                let weights =
                    HostWeights::random(formats[index], dtype, &shape, index as u32, deviations[index]);
                inputs.parameters.insert(parameter, weights.unwrap());
            }
            let y = check_inputs(&support::context(), &inputs).floats("y");
            assert!(
                y.iter().all(|y| y.is_finite()) && y.iter().any(|y| y.abs() > 1e-34),
                "{dtype} {x}: {y:?}"
            );
        }
    }
}
