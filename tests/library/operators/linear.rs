//! The linear layer, in each of its kernels.

use wgsparse::WeightFormat::{self, *};
use wgsparse::linear::{Config, Linear, LinearKernels, Residual, Tensors};
use wgsparse::{Context, DType, HostTensor, HostWeights};
use wgsparse_gpu::with;
use wgsparse_reference::linear::Inputs;

use crate::support::{self, Outcome, assert_error, random};

fn inputs(config: &Config, leading: &[usize]) -> Inputs {
    let &Config { dtype, n, k, format, .. } = config;
    let (output, shape) = (config.output_dtype(), |cols| [leading, &[cols]].concat());
    Inputs {
        config: config.clone(),
        x: random(config.input_dtype(), &shape(k), 0),
        norm: config.norm.map(|_| random(DType::F32, &[k], 4)),
        w: HostWeights::random(format, dtype, &[n, k], 1, 0.05).unwrap(),
        bias: config.has_bias.then(|| random(output, &[n], 2)),
        residual: (config.residual != Residual::None).then(|| random(output, &shape(n), 3)),
    }
}

#[track_caller]
fn check(context: &Context, inputs: &Inputs) -> Outcome {
    println!("{:?}", inputs.config);
    support::guarded::<LinearKernels>(context, &inputs.config, &inputs.sources()).matching([&inputs.y()])
}

#[track_caller]
fn check_skinny(inputs: &Inputs) -> Outcome {
    let outcome = check(&support::quad_layout_context(), inputs);
    assert!(outcome.plan.kernels.last().unwrap().tile.contains("skinny"), "{}", outcome.plan);
    outcome
}

#[test]
fn one_plan_serves_every_number_of_tokens() {
    for (context, dtype) in support::contexts().iter().zip([DType::F16, DType::F32]) {
        let config = with!(Config::new(dtype, 40, 37, 75), has_bias = true, residual = Residual::Given);
        let linear = Linear::new(context, &config).unwrap();
        for leading in [&[][..], &[0], &[2], &[8], &[3, 3], &[40]] {
            let inputs = inputs(&config, leading);
            Outcome::guarded(&linear, &inputs.sources()).matching([&inputs.y()]);
        }
    }
}

#[test]
fn the_residual_may_be_y_itself_and_f32() {
    let config = with!(Config::new(DType::Bf16, 20, 37, 256), format = Q4K, has_bias = true);
    for (tokens, has_f32_output) in [(1, true), (20, true), (1, false)] {
        let config = with!(config.clone(), max_tokens = tokens, residual = Residual::InPlace, has_f32_output);
        check(&support::context(), &inputs(&config, &[tokens]));
    }
}

#[test]
fn any_size_may_be_zero() {
    for [tokens, n, k] in [[0, 5, 8], [1, 0, 8], [1, 5, 0], [9, 5, 0]] {
        check(
            &support::context(),
            &inputs(&with!(Config::new(DType::F32, tokens, n, k), has_bias = true), &[tokens]),
        );
    }
}

/// Tokens that would show an offset that is subtracted after the codes are summed, one in each row.
fn uneven_tokens(dtype: DType, k: usize) -> HostTensor {
    let (usual, [small, large]) =
        (random(dtype, &[8, k], 0), if dtype == DType::F16 { [1e-3, 6e4] } else { [1e-33, 1e7] });
    let value = |row: usize, col: usize| match (row, col) {
        (0, 77) => 1.3,
        (0, _) => 0.0,
        (1, 5) | (2, 40 | 200) => large,
        (1 | 2, _) => usual.at(row, col) / 64.0,
        (3, 9) => f64::INFINITY,
        (4, _) => usual.at(row, col) * small,
        (5, _) => usual.at(row, col) + 30.0,
        (6, _) => 0.0,
        _ => usual.at(row, col),
    };
    HostTensor::from_f64(dtype, &[8, k], &Vec::from_iter((0..8 * k).map(|at| value(at / k, at % k)))).unwrap()
}

fn with_uneven_tokens(dtype: DType, format: WeightFormat) -> Inputs {
    let config = with!(Config::new(dtype, 8, 80, 512), format, has_f32_output = true);
    Inputs { x: uneven_tokens(dtype, config.k), ..inputs(&config, &[8]) }
}

#[test]
fn large_elements_may_meet_weights_of_zero() {
    for (dtype, format) in [(DType::F32, Q4_0), (DType::Bf16, Q4K), (DType::F16, Q3K)] {
        check(&support::default_limits_context(), &with_uneven_tokens(dtype, format));
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_the_skinny_loop_takes_uneven_tokens_again() {
    for (dtype, format) in [(DType::Bf16, Q4_0), (DType::F16, Q6K)] {
        let inputs = with_uneven_tokens(dtype, format);
        check_skinny(&with_residual_in_place(inputs));
    }
    // Without the infinity, only the guard's test of unevenness keeps the bound.
    let mut inputs = with_uneven_tokens(DType::Bf16, Q4_0);
    inputs.x = support::mapped(&inputs.x, |row, value| if row == 1 { value } else { 1.0 });
    let careless =
        support::with_fault(&support::quad_layout_context(), "UNEVENNESS = 5.0", "UNEVENNESS = 500.0");
    let outcome = support::guarded::<LinearKernels>(&careless, &inputs.config, &inputs.sources());
    assert!(pollster::block_on(inputs.y().verify_on(&careless, &outcome["y"])).is_err());
}

fn with_residual_in_place(inputs: Inputs) -> Inputs {
    let residual = Some(random(DType::F32, &[inputs.x.rows(), inputs.config.n], 3));
    Inputs { config: with!(inputs.config.clone(), residual = Residual::InPlace), residual, ..inputs }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_the_skinny_loop_multiplies_each_kind_of_code() {
    for (dtype, format, [tokens, n, k]) in [
        (DType::Bf16, Q4K, [3, 48, 1024]),
        (DType::Bf16, Q2K, [2, 37, 256]),
        (DType::F16, Q5_1, [7, 37, 288]),
        (DType::Bf16, Q8_0, [2, 37, 288]),
        (DType::F16, Fp8, [2, 37, 267]),
        (DType::Bf16, Iq4Xs, [2, 37, 256]),
    ] {
        check_skinny(&inputs(&with!(Config::new(dtype, tokens, n, k), format), &[tokens]));
    }
    let plain = inputs(&with!(Config::new(DType::Bf16, 5, 37, 267), has_bias = true), &[5]);
    let plan = check(&support::quad_layout_context(), &plain).plan;
    assert!(plan.kernels.last().unwrap().tile.contains("skinny"), "{plan}");
}

#[test]
fn weights_and_tokens_may_span_any_number_of_bindings() {
    // A binding holds 21 plain rows, which is no multiple of a chunk, or three panels of Q8_0.
    let context = support::with_binding_limit(&support::default_limits_context(), 21 * 1536);
    for (format, k, tokens) in [(Plain, 384, 1), (Plain, 384, 50), (Q8_0, 512, 2)] {
        let config = with!(
            Config::new(DType::F32, tokens, 496, k),
            format,
            has_bias = true,
            residual = Residual::Given
        );
        let inputs = inputs(&config, &[tokens]);
        let outcome =
            support::unguarded::<LinearKernels>(&context, &config, &inputs.sources()).matching([&inputs.y()]);
        assert!(outcome["w"].bindings().len() > 8 && outcome.spans(&["x", "y"]) == (tokens == 50));
    }
}

#[test]
fn a_call_must_fit_its_plan() {
    let context = support::default_limits_context();
    let config = Config::new(DType::F32, 1, 5, 32);
    assert_error(
        Linear::inspect(&context, &with!(config.clone(), format = Q4K)),
        &["`w`", "multiple of 256"],
    );

    let [x, w, y, other, tall] = [&[1, 32][..], &[5, 32], &[1, 5], &[1, 5], &[2, 32]]
        .map(|shape| context.zeros(DType::F32, shape).unwrap());
    let (linear, valid) = (
        Linear::new(&context, &config).unwrap(),
        Tensors { x: &x, norm: None, w: &w, bias: None, residual: None, y: &y },
    );
    linear.prepare(&valid).unwrap();
    assert_error(linear.prepare(&Tensors { x: &tall, ..valid }), &["`x`", "2 rows"]);
    assert_error(linear.prepare(&Tensors { w: &tall, ..valid }), &["`w`", "[5, 32]"]);
    assert_error(linear.prepare(&Tensors { residual: Some(&other), ..valid }), &["`residual`"]);
    let adding = Linear::new(&context, &with!(config, residual = Residual::Given)).unwrap();
    assert_error(adding.prepare(&valid), &["`residual`"]);
    assert_error(adding.prepare(&Tensors { residual: Some(&y), ..valid }), &["`y`", "`residual`"]);
}

#[test]
fn a_norm_and_a_scale_take_every_path() {
    // Rows of 4100 are too long for the portable tier's shared memory, and so get a dispatch for their norm.
    let [best, portable] = support::contexts();
    for (context, dtype, format, k) in
        [(&best, DType::F16, Q4K, 256), (&best, DType::F32, Plain, 75), (&portable, DType::Bf16, Plain, 4100)]
    {
        let config =
            with!(Config::new(dtype, 12, 37, k), format, norm = Some(0.5), scale = -0.3, has_bias = true);
        let config = with!(config, rounds_weights = true, residual = Residual::Given, has_f32_output = true);
        let linear = Linear::new(context, &config).unwrap();
        assert_eq!(linear.plan().kernels[0].name == "normed linear of few", k < 4100, "{}", linear.plan());
        for tokens in [1, 3, 12] {
            let inputs = inputs(&config, &[tokens]);
            Outcome::guarded(&linear, &inputs.sources()).matching([&inputs.y()]);
        }
    }
    let config = Config::new(DType::F16, 1, 8, 8);
    assert_error(Linear::new(&best, &with!(config.clone(), norm = Some(0.0))), &["epsilon"]);
    assert_error(Linear::new(&best, &with!(config, scale = f32::NAN)), &["scale"]);
}
