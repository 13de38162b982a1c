use proptest::prelude::*;
use wgsparse_gpu::with;

use super::*;

proptest! {
    #![proptest_config(support::seeded(8))]

    #[test]
    fn ragged_layers_match_on_both_paths(
        sizes in [3..20usize, 1..70usize, 1..50usize],
        tokens in [1..=8usize, 9..=70usize],
        renormalize in any::<bool>(),
    ) {
        let [best, portable] = support::contexts();
        for (context, dtype) in [(best, DType::F16), (portable, DType::Bf16)] {
            let config = with!(top_three(dtype, 70, sizes), renormalize);
            tokens.into_iter().for_each(|tokens| check(&context, &config, tokens));
        }
    }
}

#[test]
fn any_size_may_be_zero() {
    let context = support::context();
    for tokens in [0, 2, 20] {
        check(&context, &top_three(DType::F16, 20, [4, 0, 8]), tokens);
        check(&context, &top_three(DType::F16, 20, [4, 8, 0]), tokens);
        check(&context, &with!(top_three(DType::F16, 20, [4, 8, 8]), top_k = 0), tokens);
    }
}

#[test]
#[ignore = "needs time and subgroups"]
fn needs_time_needs_subgroups_wide_subgroups_spread_gate_and_up_over_more_threads() {
    let context = support::with_wide_subgroups(&support::context());
    let context =
        context.with_capabilities(|capabilities| capabilities.drop_matrices("to take the FMA loop"));
    for (dtype, format) in [(DType::F32, WeightFormat::Plain), (DType::Bf16, WeightFormat::Q4K)] {
        let formats = Formats { gate: format, up: format, down: WeightFormat::Plain };
        let config = with!(top_three(dtype, 90, [4, 256, 40]), formats);
        let decisions = Moe::inspect(&context, &config).unwrap().decisions;
        let decision = decisions.iter().find(|decision| decision.class.contains("gate and up")).unwrap();
        let choices = &decision.reachable.choices;
        assert!(choices.iter().any(|choice| choice.starts_with("64x32x32 by 32x4 threads")), "{decision:?}");
        for choice in choices {
            check(&context.with_choice(&decision.class, choice), &config, 90);
        }
    }
}

#[test]
fn a_thousand_experts() {
    for tokens in [2, 40] {
        check(&support::context(), &top_three(DType::F16, 40, [1024, 16, 8]), tokens);
    }
}

#[test]
fn twenty_of_thirty_thousand_experts() {
    check(&support::context(), &with!(top_three(DType::F16, 2, [30_000, 8, 8]), top_k = 20), 2);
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
    for (context, tokens) in support::contexts().iter().flat_map(|context| [(context, 2), (context, 9)]) {
        let config = with!(Config::new(DType::F16, tokens, 4, 1, 1), top_k = 1);
        let x = filled(DType::F16, &[tokens, 1], 1.0);
        let inputs = Inputs { config, x, parameters: parameters.clone(), given: None };
        assert_eq!(unguarded(context, &inputs).floats("y"), vec![25_600.0; tokens]);
    }
}

#[test]
fn weights_span_bindings_and_dispatches() {
    // An expert takes 1,920 bytes, so four fit a binding, and a dispatch binds two of those.
    let context =
        support::with_binding_limit(&support::context(), 8192).with_capabilities(|c| c.storage_bindings = 8);
    for tokens in [3, 60] {
        let outcome = check_unguarded(&context, &inputs(&top_three(DType::F16, 60, [19, 40, 24]), tokens));
        assert_eq!(outcome["w_gate"].bindings().len(), 5);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_direct_loads_take_gate_and_up_from_an_array_of_bindings() {
    // An expert takes 21,600 bytes, so three fit a binding.
    let context = support::with_binding_limit(&support::quad_layout_context(), 1 << 16);
    let config = top_three(DType::Bf16, 40, [7, 141, 75]);
    let plan = Moe::inspect(&context, &config).unwrap();
    let gate_up = plan.kernels.iter().find(|kernel| kernel.name == "gate and up").unwrap();
    assert!(gate_up.tile.contains("direct") && gate_up.wgsl().contains("binding_array<"), "{plan}");
    check_unguarded(&context, &inputs(&config, 40));
}

#[test]
fn a_token_of_nan_spoils_no_other() {
    let (context, config) = (support::context(), top_three(DType::F16, 20, [5, 16, 8]));
    for tokens in [2, 20] {
        let mut inputs = inputs(&config, tokens);
        let mut values = inputs.x.to_f32();
        values[3] = f32::NAN;
        inputs.x = HostTensor::from_f32(DType::F16, &[tokens, 16], &values).unwrap();
        let outcome = guarded(&context, &inputs);
        assert_eq!(outcome.host("indices").to_i32()[..3], [0, 1, 2]);
        let y = outcome.floats("y");
        assert!(y[..16].iter().all(|value| value.is_nan()) && y[16..].iter().all(|value| value.is_finite()));
    }
}

#[test]
fn bad_configurations_and_tensors_are_named() {
    let (context, config) = (support::context(), top_three(DType::F16, 2, [4, 16, 8]));
    assert_error(Moe::inspect(&context, &with!(config.clone(), top_k = 5)), &["top-k 5", "4 experts"]);
    let (outcome, moe) =
        (check_unguarded(&context, &inputs(&config, 2)), Moe::new(&context, &config).unwrap());
    let parameters = Parameters::from(
        [Parameter::Router, Parameter::Gate, Parameter::Up, Parameter::Down]
            .map(|parameter| (parameter, outcome[parameter.name()].clone())),
    );
    let [x, y, indices] = ["x", "y", "indices"].map(|name| &outcome[name]);
    let (good, expected) =
        (Tensors { x, parameters: &parameters, y, indices, weights: None }, outcome.bits());
    context.poison(y).unwrap();
    context.submit(|encoder| moe.record(encoder, &good)).unwrap();
    assert_eq!(outcome.bits(), expected);

    let three_tokens = context.upload(&random(DType::F16, &[3, 16], 0)).unwrap();
    assert_error(moe.prepare(&Tensors { x: &three_tokens, ..good }), &["`x`", "at most 2"]);
    assert_error(
        moe.prepare_named(&outcome.placed.named().with("w_down", &outcome["w_up"])),
        &["`w_down`", "[4, 16, 8]"],
    );
}
