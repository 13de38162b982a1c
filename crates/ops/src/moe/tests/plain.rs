use proptest::prelude::*;

use super::*;

proptest! {
    #![proptest_config(testing::seeded(8))]

    #[test]
    fn ragged_layers_match_on_both_paths(
        sizes in [3..20usize, 1..70usize, 1..50usize],
        tokens in [1..=8usize, 9..=70usize],
        renormalize in any::<bool>(),
    ) {
        let [best, portable] = testing::contexts();
        for (context, dtype) in [(best, DType::F16), (portable, DType::Bf16)] {
            let config = Config { renormalize, ..top_three(dtype, 70, sizes) };
            tokens.into_iter().for_each(|tokens| check(&context, &config, tokens));
        }
    }
}

#[test]
fn any_size_may_be_zero() {
    let context = testing::context();
    for tokens in [0, 2, 20] {
        check(&context, &top_three(DType::F16, 20, [4, 0, 8]), tokens);
        check(&context, &top_three(DType::F16, 20, [4, 8, 0]), tokens);
        check(&context, &Config { top_k: 0, ..top_three(DType::F16, 20, [4, 8, 8]) }, tokens);
    }
}

#[test]
fn a_thousand_experts() {
    for tokens in [2, 40] {
        check(&testing::context(), &top_three(DType::F16, 40, [1024, 16, 8]), tokens);
    }
}

#[test]
fn twenty_of_thirty_thousand_experts() {
    check(&testing::context(), &Config { top_k: 20, ..top_three(DType::F16, 2, [30_000, 8, 8]) }, 2);
}

#[test]
fn an_f16_result_may_pass_its_range_before_it_is_weighted() {
    // Each of four tied experts gives 32 · 32 · 100.
    let weights = |shape: &[usize], value| filled(DType::F16, shape, value).into();
    let parameters = Parameters::from([
        (Parameter::Router, weights(&[4, 1], 0.0)),
        (Parameter::Gate, weights(&[4, 1, 1], 32.0)),
        (Parameter::Up, weights(&[4, 1, 1], 32.0)),
        (Parameter::Down, weights(&[4, 1, 1], 100.0)),
    ]);
    for (context, tokens) in testing::contexts().iter().flat_map(|context| [(context, 2), (context, 9)]) {
        let config = Config { top_k: 1, ..Config::new(DType::F16, tokens, 4, 1, 1) };
        let x = filled(DType::F16, &[tokens, 1], 1.0);
        let resident = run(
            context,
            &mut { context },
            &Inputs { config, x, parameters: parameters.clone(), given: None },
        );
        assert_eq!(context.download(resident.tensors().y).unwrap().to_f32(), vec![25_600.0; tokens]);
    }
}

#[test]
fn weights_span_bindings_and_dispatches() {
    // An expert takes 1,920 bytes, so four fit a binding, and a dispatch binds two of those.
    let context =
        testing::with_binding_limit(&testing::context(), 8192).with_capabilities(|c| c.storage_bindings = 8);
    for tokens in [3, 60] {
        let resident =
            check_in(&context, &mut &context, &inputs(&top_three(DType::F16, 60, [19, 40, 24]), tokens));
        assert_eq!(resident.tensors().parameters[&Parameter::Gate].storage.bindings().len(), 5);
    }
}

#[test]
fn direct_loads_take_gate_and_up_from_an_array_of_bindings() {
    // An expert takes 21,600 bytes, so three fit a binding.
    let context = testing::with_binding_limit(&testing::quad_layout_context(), 1 << 16);
    let config = top_three(DType::Bf16, 40, [7, 141, 75]);
    let plan = Moe::inspect(&context, &config).unwrap();
    let gate_up = plan.kernels.iter().find(|kernel| kernel.name == "gate and up").unwrap();
    let has_arrays = context.capabilities().array_bindings > 0;
    assert_eq!(
        [gate_up.tile.contains("direct"), gate_up.wgsl().contains("binding_array<")],
        [has_arrays; 2],
        "{plan}"
    );
    assert!(has_arrays || testing::context().tier() < wgsparse_gpu::Tier::Matrix);
    check_in(&context, &mut &context, &inputs(&config, 40));
}

#[test]
fn a_token_of_nan_spoils_no_other() {
    let (context, config) = (testing::context(), top_three(DType::F16, 20, [5, 16, 8]));
    for tokens in [2, 20] {
        let mut inputs = inputs(&config, tokens);
        let mut values = inputs.x.to_f32();
        values[3] = f32::NAN;
        inputs.x = HostTensor::from_f32(DType::F16, &[tokens, 16], &values).unwrap();
        let mut guards = Guards::new(&context);
        let resident = run(&context, &mut guards, &inputs);
        guards.assert_intact();
        assert_eq!(context.download(resident.tensors().indices).unwrap().to_i32()[..3], [0, 1, 2]);
        let y = context.download(resident.tensors().y).unwrap().to_f32();
        assert!(y[..16].iter().all(|value| value.is_nan()) && y[16..].iter().all(|value| value.is_finite()));
    }
}

#[test]
fn bad_configurations_and_tensors_are_named() {
    let (context, config) = (testing::context(), top_three(DType::F16, 2, [4, 16, 8]));
    assert_error(Moe::inspect(&context, &Config { top_k: 5, ..config.clone() }), &["top-k 5", "4 experts"]);
    let resident = check_in(&context, &mut &context, &inputs(&config, 2));
    let (moe, LayerTensors { x, parameters, y, indices, .. }) =
        (Moe::new(&context, &config).unwrap(), resident.tensors());
    let [w_router, gate, up, down] = [Parameter::Router, Parameter::Gate, Parameter::Up, Parameter::Down]
        .map(|name| &parameters[&name].storage);
    let good = Tensors { x, w_router, weights: Weights { gate, up, down }, y, indices };
    let expected = context.download(y).unwrap();
    context.poison(y).unwrap();
    context.submit(|encoder| moe.record(encoder, &good)).unwrap();
    assert_eq!(context.download(y).unwrap().bytes(), expected.bytes());

    let three_tokens = context.upload(&random(DType::F16, &[3, 16], 0)).unwrap();
    assert_error(moe.call(&Tensors { x: &three_tokens, ..good }), &["`x`", "at most 2"]);
    let weights = Weights { down: good.weights.up, ..good.weights };
    assert_error(moe.call(&Tensors { weights, ..good }), &["`w_down`", "[4, 16, 8]"]);
}
