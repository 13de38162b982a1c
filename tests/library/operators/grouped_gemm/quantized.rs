use wgsparse::{HostWeights, WeightFormat};
use wgsparse_gpu::with;

use super::*;
use crate::support::submit;

const ROWS: usize = 45;

fn config(dtype: DType, format: WeightFormat, k: usize) -> Config {
    with!(Config::new(dtype, ROWS, 3, 37, k), format)
}

/// Holds each element to one product's bound, on the exactly decoded weights.
fn check_weights(context: &Context, config: &Config, b: &HostWeights) -> Vec<f32> {
    check_scaled(context, config, b, |_| 1.0)
}

/// The same with a factor on each element of `a`, from its column.
fn check_scaled(
    context: &Context,
    config: &Config,
    b: &HostWeights,
    factor: impl Fn(usize) -> f64,
) -> Vec<f32> {
    let values = random(config.dtype, &[ROWS, config.k], 1).to_f64();
    let values: Vec<_> = values.iter().enumerate().map(|(at, value)| value * factor(at % config.k)).collect();
    let a = HostTensor::from_f64(config.dtype, &[ROWS, config.k], &values).unwrap();
    let sizes = indices([35, 0, 7].into_iter());
    let gemm = GroupedGemm::new(context, config).unwrap();
    let outcome =
        Outcome::guarded(&gemm, &Sources::new().with("a", &a).with_weights("b", b).with("sizes", &sizes))
            .matching([&reference::grouped_gemm::product(config, &a, b, &[0..35, 35..35, 35..42])]);

    let c = context.zeros(config.dtype, &[ROWS, config.n]).unwrap();
    let prepared = gemm.prepare_named(&outcome.placed.named().with("c", &c)).unwrap();
    submit(context, |encoder| prepared.record(encoder));
    assert_eq!(context.download(&c).unwrap().bytes(), outcome.host("c").bytes());
    outcome.floats("c")
}

fn check(context: &Context, config: &Config) {
    let b = HostWeights::random(config.format, config.dtype, &[3, config.n, config.k], 2, 0.02).unwrap();
    check_weights(context, config, &b);
}

#[test]
fn every_format_keeps_the_bound_of_a_plain_product() {
    for &format in &WeightFormat::ALL[1..] {
        // Such matrices have interleaved rows, and those of 37 rows do not.
        check(&support::context(), &with!(config(DType::F16, format, 1024), n = 48));
    }
    for (format, dtype) in
        [WeightFormat::Fp8, WeightFormat::Q5_1, WeightFormat::Q4K].into_iter().zip(DType::FLOATS)
    {
        check(&support::default_limits_context(), &config(dtype, format, 256));
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_the_direct_and_the_skinny_loop_keep_it_too() {
    for (format, k) in [(WeightFormat::Q5K, 512), (WeightFormat::Fp8, 267), (WeightFormat::Mxfp4, 288)] {
        let config = config(DType::Bf16, format, k);
        LOOPS.into_iter().for_each(|main_loop| check(&in_loop(&config, main_loop), &config));
    }
}

/// Those of a GPU that has the quad layout.
const LOOPS: [&str; 2] = ["direct", "skinny"];

fn in_loop(config: &Config, main_loop: &str) -> Context {
    let context = support::quad_layout_context();
    support::preferring(&context, &GroupedGemm::inspect(&context, config).unwrap(), main_loop)
}

/// MXFP4 weights with an exponent byte from each block's number in its row.
fn mxfp4(config: &Config, exponent: impl Fn(usize) -> u8) -> HostWeights {
    let block = |index: usize| {
        let codes = (0..16).map(move |byte| (37 * index + 101 * byte) as u8);
        [exponent(index % (config.k / 32))].into_iter().chain(codes)
    };
    let bytes = (0..3 * config.n * config.k / 32).flat_map(block).collect();
    HostWeights::from_blocks(WeightFormat::Mxfp4, &[3, config.n, config.k], bytes).unwrap()
}

fn weights_outside_the_range_of_the_type_keep_the_bound(
    context_for: impl Fn(&Config) -> Context,
    dtypes: &[DType],
) {
    let fits = |c: Vec<f32>| assert!(c.iter().all(|c| c.is_finite()) && c.iter().any(|&c| c != 0.0));
    for &dtype in dtypes {
        let config = config(dtype, WeightFormat::Mxfp4, 288);
        let context = &context_for(&config);
        let exponents: &[u8] =
            if dtype == DType::F16 { &[88, 100, 140, 141, 150] } else { &[0, 20, 240, 241, 254] };
        for &exponent in exponents {
            let most = if dtype == DType::F16 { 13 } else { 105 };
            let size = 2f64.powi((127 - i32::from(exponent)).clamp(-most - 3, most));
            fits(check_scaled(context, &config, &mxfp4(&config, |_| exponent), |_| size));
        }
        // One huge block meets zeros.
        let b = mxfp4(&config, |block| if block == 2 { 250 } else { 120 });
        fits(check_scaled(context, &config, &b, |col| f64::from(col / 32 != 2)));
    }
    for (format, deviation, size) in [
        (WeightFormat::Q8_0, 1e5, 1e-3),
        (WeightFormat::Q4K, 1e5, 1e-3),
        (WeightFormat::Fp8, 1e6, 1e-4),
        (WeightFormat::Fp8, 1e-9, 1e4),
    ] {
        let config = with!(config(DType::F16, format, 1024), n = 48);
        let b = HostWeights::random(format, DType::F16, &[3, 48, 1024], 2, deviation).unwrap();
        fits(check_scaled(&context_for(&config), &config, &b, |_| size));
    }
}

#[test]
fn weights_may_lie_outside_the_range_of_the_type() {
    weights_outside_the_range_of_the_type_keep_the_bound(|_| support::context(), &DType::FLOATS);
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_those_loops_take_weights_outside_the_range_of_the_type() {
    for main_loop in LOOPS {
        weights_outside_the_range_of_the_type_keep_the_bound(
            |config| in_loop(config, main_loop),
            &[DType::Bf16],
        );
    }
}

#[test]
fn short_sums_avoid_the_matrix_units() {
    let config = config(DType::Bf16, WeightFormat::Fp8, 5);
    let plan = GroupedGemm::inspect(&hopper(), &config).unwrap();
    assert!(plan.tier < Tier::Matrix && plan.notes[0].contains("FMA loop"), "{plan}");
    check(&support::quad_layout_context(), &config);
}

#[test]
fn an_fp8_nan_spoils_its_own_column_only() {
    let config = config(DType::F32, WeightFormat::Fp8, 40);
    let block = [&[0x38; 128][..], &1f32.to_le_bytes()].concat();
    let mut bytes = block.repeat(3 * config.n);
    // One in the second row, and one in the padding of the third.
    (bytes[132 + 39], bytes[2 * 132 + 40]) = (0xff, 0x7f);
    let b = HostWeights::from_blocks(config.format, &[3, config.n, 40], bytes).unwrap();
    let c = check_weights(&support::context(), &config, &b);
    assert_eq!([c[0], c[1], c[2]].map(f32::is_nan), [false, true, false]);
}

#[test]
fn other_layouts_and_lengths_are_refused() {
    let (context, good) = (support::context(), config(DType::F16, WeightFormat::Q8_0, 64));
    assert_error(
        GroupedGemm::inspect(&context, &with!(good.clone(), layout = Layout::Nn)),
        &["`b`", "layout nt"],
    );
    assert_error(GroupedGemm::inspect(&context, &with!(good, k = 40)), &["`b`", "multiple of 32"]);
    assert_error(HostWeights::from_blocks(WeightFormat::Q8_0, &[2, 32], vec![0; 67]), &["68 bytes", "67"]);
}
