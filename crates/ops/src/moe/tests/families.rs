use super::*;

const DISTINCT: [Family; 5] =
    [Family::Qwen2Moe, Family::GptOss, Family::DeepseekV3, Family::KimiK2, Family::Given];

#[test]
fn each_family_matches_at_ragged_sizes_on_both_paths() {
    let [best, portable] = testing::contexts();
    for (context, dtype) in [(best, DType::F16), (portable, DType::Bf16)] {
        for family in DISTINCT {
            let config = family.configure(top_three(dtype, 70, [24, 43, 21]));
            [2, 3, 70].into_iter().for_each(|tokens| check(&context, &config, tokens));
        }
    }
}

#[test]
fn all_options_work_together() {
    let config = Config {
        routing: Routing::Softmax,
        has_router_bias: true,
        has_expert_biases: true,
        activation: Activation::Clamped { limit: 1.5 },
        shared: Some(SharedExpert { is_gated: true, ..SharedExpert::new(300) }),
        ..Family::DeepseekV3.configure(top_three(DType::F32, 40, [304, 20, 9]))
    };
    BOTH_PATHS.into_iter().for_each(|tokens| check(&testing::context(), &config, tokens));
}

#[test]
fn a_sigmoid_and_a_router_bias_serve_any_number_of_experts() {
    let config =
        Config { routing: Routing::Sigmoid, has_router_bias: true, ..top_three(DType::F16, 2, [1500, 8, 8]) };
    check(&testing::context(), &config, 2);
    assert_error(
        Moe::inspect(&testing::context(), &Config { has_selection_bias: true, ..config }),
        &["at most 1024"],
    );
}

#[test]
fn the_best_expert_is_passed_over_outside_the_best_groups() {
    let config = Config {
        top_k: 2,
        routing: Routing::Sigmoid,
        has_selection_bias: true,
        group_limit: Some(GroupLimit { groups: 3, kept: 1 }),
        ..Config::new(DType::F32, 1, 6, 4, 4)
    };
    let mut inputs = inputs(&config, 1);
    // All scores are negative, so an expert that is left out must not count as zero.
    let bias = HostTensor::from_f32(DType::F32, &[6], &[-1.0, -9.0, -3.0, -2.0, -2.0, -3.0]).unwrap();
    inputs.parameters.insert(Parameter::SelectionBias, bias.into());
    inputs.parameters.insert(Parameter::Router, filled(DType::F32, &[6, 4], 0.0).into());
    let (context, layer) = (testing::context(), Layer::new(&inputs).unwrap());
    assert_eq!(context.download(&check_inputs(&context, &inputs).indices).unwrap().to_i32(), [3, 2]);
    assert!(layer.verify_choice(&[4, 5]).is_ok(), "the last group ties");
    assert!(layer.verify_choice(&[0, 3]).is_err() && layer.verify_choice(&[0, 1]).is_err());
}

#[test]
fn given_routing_may_be_all_absent_repeated_or_garbage() {
    let context = testing::context();
    let plain = Family::Given.configure(top_three(DType::F16, 40, [5, 16, 8]));
    let gated =
        Config { shared: Some(SharedExpert { is_gated: true, ..SharedExpert::new(5) }), ..plain.clone() };
    for (config, tokens) in [plain, gated].iter().flat_map(|config| BOTH_PATHS.map(|tokens| (config, tokens)))
    {
        let routed = |row: [i32; 3]| {
            let indices = HostTensor::from_i32(&[tokens, 3], &row.repeat(tokens)).unwrap();
            Inputs { given: Some([indices, filled(DType::F32, &[tokens, 3], 0.5)]), ..inputs(config, tokens) }
        };
        check_inputs(&context, &routed([-1; 3]));
        let clamped = check_inputs(&context, &routed([4, -1, 4]));
        let mut guards = Guards::new(&context);
        let garbage = run(&context, &mut guards, &routed([i32::MAX, i32::MIN, 5]));
        guards.assert_intact();
        assert_eq!(
            context.download(&garbage.y).unwrap().bytes(),
            context.download(&clamped.y).unwrap().bytes()
        );
    }
}

#[test]
fn a_token_of_nan_is_not_clamped_into_a_number() {
    let context = testing::context();
    let config = Config {
        activation: Activation::Clamped { limit: 7.0 },
        ..Family::Given.configure(top_three(DType::F32, 40, [5, 8, 8]))
    };
    for tokens in BOTH_PATHS {
        let given = Some([filled(DType::I32, &[tokens, 3], 1.0), filled(DType::F32, &[tokens, 3], 1.0)]);
        let inputs =
            Inputs { x: filled(DType::F32, &[tokens, 8], f32::NAN), given, ..inputs(&config, tokens) };
        let y = context.download(&check_inputs(&context, &inputs).y).unwrap();
        assert!(y.to_f32().iter().all(|value| value.is_nan()));
    }
}

#[test]
fn biases_and_a_shared_expert_count_once_over_several_dispatches() {
    // An expert takes 1,920 bytes, so four fit a binding.
    let context =
        testing::with_binding_limit(&testing::context(), 8192).with_capabilities(|c| c.storage_bindings = 8);
    for (family, tokens) in [Family::GptOss, Family::Qwen3Next]
        .into_iter()
        .flat_map(|family| BOTH_PATHS.map(|tokens| (family, tokens)))
    {
        check_in(
            &context,
            &mut &context,
            &inputs(&family.configure(top_three(DType::F16, 40, [19, 40, 24])), tokens),
        );
    }
}

#[test]
fn few_wide_experts_are_cut_into_slices() {
    let config = Config { top_k: 2, ..Family::GptOss.configure(Config::new(DType::F16, 2, 4, 24, 1100)) };
    check(&testing::context(), &config, 2);
}

#[test]
fn one_token_takes_three_dispatches_in_every_family() {
    let context = testing::context();
    for family in DISTINCT {
        let config = family.configure(top_three(DType::F16, 70, [24, 43, 21]));
        let resident = Resident::new(&mut &context, &inputs(&config, 1)).unwrap();
        let call = Moe::new(&context, &config).unwrap().call_layer(&resident.tensors()).unwrap();
        let routing = usize::from(
            context.tier() == wgsparse_gpu::Tier::Portable || context.capabilities().storage_bindings < 16,
        );
        assert_eq!(
            call.kernel_names().len(),
            if family == Family::Given { 2 } else { 3 + routing },
            "{family}"
        );
    }
}

#[test]
fn bad_options_and_parameters_are_named() {
    let (context, config) = (testing::context(), top_three(DType::F16, 2, [8, 16, 8]));
    let limited = |groups, kept| Config { group_limit: Some(GroupLimit { groups, kept }), ..config.clone() };
    for (bad, cause) in [
        (limited(3, 1), "3 equal groups"),
        (limited(0, 0), "0 equal groups"),
        (limited(8, 4), "two or more"),
        (limited(4, 1), "top-k 3 cannot be taken from 1 of 4"),
        (limited(4, 5), "5 of 4"),
        (Config { routed_scale: f32::NAN, ..config.clone() }, "scale"),
        (Config { activation: Activation::Clamped { limit: -1.0 }, ..config.clone() }, "limit"),
        (Config { routing: Routing::Given, renormalize: true, ..config.clone() }, "given weights"),
        (
            Config { formats: Formats::all(WeightFormat::Q4K), ..config.clone() },
            "`w_gate`: rows of q4_k are a multiple of 256",
        ),
    ] {
        assert_error(Moe::inspect(&context, &bad), &[cause]);
    }

    let (moe, resident) = (Moe::new(&context, &config).unwrap(), check_inputs(&context, &inputs(&config, 2)));
    let good = resident.tensors();
    let mut parameters = good.parameters.clone();
    let up = parameters.remove(&Parameter::Up).unwrap();
    assert_error(moe.call_layer(&LayerTensors { parameters: &parameters, ..good }), &["`w_up`", "missing"]);
    parameters.insert(Parameter::SharedUp, up);
    assert_error(
        moe.call_layer(&LayerTensors { parameters: &parameters, ..good }),
        &["`w_shared_up`", "no use"],
    );
    assert_error(
        moe.call_layer(&LayerTensors { weights: Some(good.x), ..good }),
        &["`weights`", "given routing"],
    );
}
