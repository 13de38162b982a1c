use wgsparse_gpu::with;

use super::*;

const DISTINCT: [Family; 5] =
    [Family::Qwen2Moe, Family::GptOss, Family::DeepseekV3, Family::KimiK2, Family::Given];

#[test]
fn each_family_matches_at_ragged_sizes_on_both_paths() {
    let [best, portable] = support::contexts();
    for (context, dtype) in [(best, DType::F16), (portable, DType::Bf16)] {
        for family in DISTINCT {
            let config = family.configure(top_three(dtype, 70, [24, 43, 21]));
            [2, 3, 70].into_iter().for_each(|tokens| check(&context, &config, tokens));
        }
    }
}

#[test]
fn all_options_work_together() {
    let config = with!(
        Family::DeepseekV3.configure(top_three(DType::F32, 40, [304, 20, 9])),
        routing = Routing::Softmax,
        has_router_bias = true,
        has_expert_biases = true,
        activation = Activation::Clamped { limit: 1.5 },
        shared = Some(with!(SharedExpert::new(300), is_gated = true))
    );
    BOTH_PATHS.into_iter().for_each(|tokens| check(&support::context(), &config, tokens));
}

#[test]
fn a_sigmoid_and_a_router_bias_serve_any_number_of_experts() {
    let config =
        with!(top_three(DType::F16, 2, [1500, 8, 8]), routing = Routing::Sigmoid, has_router_bias = true);
    check(&support::context(), &config, 2);
    assert_error(
        Moe::inspect(&support::context(), &with!(config, has_selection_bias = true)),
        &["at most 1024"],
    );
}

#[test]
fn the_best_expert_is_passed_over_outside_the_best_groups() {
    let config = with!(
        Config::new(DType::F32, 1, 6, 4, 4),
        top_k = 2,
        routing = Routing::Sigmoid,
        has_selection_bias = true,
        group_limit = Some(GroupLimit { groups: 3, kept: 1 })
    );
    let mut inputs = inputs(&config, 1);
    // All scores are negative, so an expert that is left out must not count as zero.
    let bias = HostTensor::from_f32(DType::F32, &[6], &[-1.0, -9.0, -3.0, -2.0, -2.0, -3.0]).unwrap();
    inputs.parameters.insert(Parameter::SelectionBias, bias.into());
    inputs.parameters.insert(Parameter::Router, filled(DType::F32, &[6, 4], 0.0).into());
    let (context, layer) = (support::context(), Layer::new(&inputs).unwrap());
    assert_eq!(check_inputs(&context, &inputs).host("indices").to_i32(), [3, 2]);
    assert!(layer.verify_choice(&[4, 5]).is_ok(), "the last group ties");
    assert!(layer.verify_choice(&[0, 3]).is_err() && layer.verify_choice(&[0, 1]).is_err());
}

#[test]
fn given_routing_may_be_all_absent_repeated_or_garbage() {
    let context = support::context();
    let plain = Family::Given.configure(top_three(DType::F16, 40, [5, 16, 8]));
    let gated = with!(plain.clone(), shared = Some(with!(SharedExpert::new(5), is_gated = true)));
    for (config, tokens) in [plain, gated].iter().flat_map(|config| BOTH_PATHS.map(|tokens| (config, tokens)))
    {
        let routed = |row: [i32; 3]| {
            let indices = HostTensor::from_i32(&[tokens, 3], &row.repeat(tokens)).unwrap();
            Inputs { given: Some([indices, filled(DType::F32, &[tokens, 3], 0.5)]), ..inputs(config, tokens) }
        };
        check_inputs(&context, &routed([-1; 3]));
        let clamped = check_inputs(&context, &routed([4, -1, 4]));
        assert_eq!(guarded(&context, &routed([i32::MAX, i32::MIN, 5])).bits(), clamped.bits());
    }
}

#[test]
fn a_token_of_nan_is_not_clamped_into_a_number() {
    let context = support::context();
    let config = with!(
        Family::Given.configure(top_three(DType::F32, 40, [5, 8, 8])),
        activation = Activation::Clamped { limit: 7.0 }
    );
    for tokens in BOTH_PATHS {
        let given = Some([filled(DType::I32, &[tokens, 3], 1.0), filled(DType::F32, &[tokens, 3], 1.0)]);
        let inputs =
            Inputs { x: filled(DType::F32, &[tokens, 8], f32::NAN), given, ..inputs(&config, tokens) };
        assert!(check_inputs(&context, &inputs).floats("y").iter().all(|value| value.is_nan()));
    }
}

#[test]
fn biases_and_a_shared_expert_count_once_over_several_dispatches() {
    // An expert takes 1,920 bytes, so four fit a binding.
    let context =
        support::with_binding_limit(&support::context(), 8192).with_capabilities(|c| c.storage_bindings = 8);
    for (family, tokens) in [Family::GptOss, Family::Qwen3Next]
        .into_iter()
        .flat_map(|family| BOTH_PATHS.map(|tokens| (family, tokens)))
    {
        check_unguarded(
            &context,
            &inputs(&family.configure(top_three(DType::F16, 40, [19, 40, 24])), tokens),
        );
    }
}

#[test]
fn few_wide_experts_take_split_k() {
    let config = with!(Family::GptOss.configure(Config::new(DType::F16, 2, 4, 24, 1100)), top_k = 2);
    check(&support::context(), &config, 2);
}

#[test]
fn one_token_takes_three_dispatches_in_every_family() {
    let context = support::context();
    for family in DISTINCT {
        let config = family.configure(top_three(DType::F16, 70, [24, 43, 21]));
        let call =
            placed(&context, &inputs(&config, 1)).prepare(&Moe::new(&context, &config).unwrap()).unwrap();
        let routing = usize::from(
            context.tier() == wgsparse_gpu::Tier::Portable || context.capabilities().storage_bindings < 16,
        );
        assert_eq!(
            call.dispatches().len(),
            if family == Family::Given { 2 } else { 3 + routing },
            "{family}"
        );
    }
}

#[test]
fn bad_options_and_parameters_are_named() {
    let (context, config) = (support::context(), top_three(DType::F16, 2, [8, 16, 8]));
    let limited = |groups, kept| with!(config.clone(), group_limit = Some(GroupLimit { groups, kept }));
    for (bad, cause) in [
        (limited(3, 1), "3 equal groups"),
        (limited(0, 0), "0 equal groups"),
        (limited(8, 4), "two or more"),
        (limited(4, 1), "top-k 3 cannot be taken from 1 of 4"),
        (limited(4, 5), "5 of 4"),
        (with!(config.clone(), routed_scale = f32::NAN), "scale"),
        (with!(config.clone(), activation = Activation::Clamped { limit: -1.0 }), "limit"),
        (with!(config.clone(), routing = Routing::Given, renormalize = true), "given weights"),
        (
            with!(config.clone(), formats = Formats::all(WeightFormat::Q4K)),
            "`w_gate`: rows of q4_k are a multiple of 256",
        ),
    ] {
        assert_error(Moe::inspect(&context, &bad), &[cause]);
    }

    let (moe, inputs) = (Moe::new(&context, &config).unwrap(), inputs(&config, 2));
    let (placed, mut parameters) =
        (placed(&context, &inputs), config.upload(&context, &inputs.parameters).unwrap());
    let [x, y, indices] = ["x", "y", "indices"].map(|name| &placed[name]);
    let call =
        |parameters: &Parameters<_>, weights| moe.prepare(&Tensors { x, parameters, y, indices, weights });
    assert_error(call(&parameters, Some(x)), &["`weights`", "no use"]);
    let up = parameters.remove(&Parameter::Up).unwrap();
    assert_error(call(&parameters, None), &["`w_up`", "missing"]);
    parameters.insert(Parameter::SharedUp, up);
    assert_error(call(&parameters, None), &["`w_shared_up`", "no use"]);
}
