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
    let (a, sizes) = (random(config.dtype, &[ROWS, config.k], 1), indices([35, 0, 7].into_iter()));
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
fn needs_emulation_direct_loaders_keep_it_too() {
    for (format, k) in [(WeightFormat::Q5K, 512), (WeightFormat::Fp8, 267), (WeightFormat::Mxfp4, 288)] {
        let (context, config) = (support::quad_layout_context(), config(DType::Bf16, format, k));
        let plan = GroupedGemm::inspect(&context, &config).unwrap();
        assert!(plan.kernels.iter().any(|kernel| kernel.tile.contains("direct")), "{plan}");
        check(&context, &config);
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
