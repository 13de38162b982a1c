use super::*;
use wgsparse_gpu::{HostTensor, HostWeights, Tier, WeightFormat};
use wgsparse_reference as reference;
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

const ROWS: usize = 45;

fn config(dtype: DType, format: WeightFormat, k: usize) -> Config {
    Config { format, ..Config::new(dtype, ROWS, 3, 37, k) }
}

/// Holds each element to one product's bound, on the exactly decoded weights.
fn check_weights(context: &Context, config: &Config, b: &HostWeights) -> Vec<f32> {
    let (a, mut guards) = (random(config.dtype, &[ROWS, config.k], 1), Guards::new(context));
    let tensors = QuantizedTensors {
        a: &guards.input(&a),
        b: &guards.weights(b, config.dtype),
        sizes: &guards.input(&HostTensor::from_i32(&[3], &[35, 0, 7]).unwrap()),
        offsets: None,
        c: &guards.output(config.dtype, &[ROWS, config.n]),
    };
    let gemm = GroupedGemm::new(context, config).unwrap();
    context.submit(|encoder| gemm.record_quantized(encoder, &tensors)).unwrap();
    assert_matches(
        context,
        tensors.c,
        &reference::grouped_gemm::product(config, &a, b, &[0..35, 35..35, 35..42]),
    );
    guards.assert_intact();
    let result = context.download(tensors.c).unwrap();

    let c = context.zeros(config.dtype, &[ROWS, config.n]).unwrap();
    let prepared = gemm.prepare_quantized(&QuantizedTensors { c: &c, ..tensors }).unwrap();
    let record = |encoder: &mut _| {
        prepared.record(encoder);
        Ok(())
    };
    context.submit(record).unwrap();
    assert_eq!(context.download(&c).unwrap().bytes(), result.bytes());
    result.to_f32()
}

fn check(context: &Context, config: &Config) {
    let b = HostWeights::random(config.format, config.dtype, &[3, config.n, config.k], 2, 0.02).unwrap();
    check_weights(context, config, &b);
}

#[test]
fn every_format_keeps_the_bound_of_a_plain_product() {
    for &format in &WeightFormat::ALL[1..] {
        // Such matrices have interleaved rows, and those of 37 rows do not.
        check(&testing::context(), &Config { n: 48, ..config(DType::F16, format, 1024) });
    }
    for (format, dtype) in
        [WeightFormat::Fp8, WeightFormat::Q5_1, WeightFormat::Q4K].into_iter().zip(DType::FLOATS)
    {
        check(&testing::default_limits_context(), &config(dtype, format, 256));
    }
}

#[test]
#[ignore = "Mesa 22 takes many minutes to compile it; scripts/test.sh runs it on other drivers"]
fn direct_loaders_keep_it_too() {
    for (format, k) in [(WeightFormat::Q5K, 512), (WeightFormat::Fp8, 267), (WeightFormat::Mxfp4, 288)] {
        let (context, config) = (testing::quad_layout_context(), config(DType::Bf16, format, k));
        let plan = GroupedGemm::inspect(&context, &config).unwrap();
        assert!(plan.kernels.iter().any(|kernel| kernel.tile.contains("direct")), "{plan}");
        check(&context, &config);
    }
}

#[test]
fn short_sums_avoid_the_matrix_units() {
    let config = config(DType::Bf16, WeightFormat::Fp8, 5);
    let plan = GroupedGemm::inspect(&testing::hopper_planning_context(), &config).unwrap();
    assert!(plan.tier < Tier::Matrix && plan.notes[0].contains("FMA loop"), "{plan}");
    check(&testing::quad_layout_context(), &config);
}

#[test]
fn an_fp8_nan_spoils_its_own_column_only() {
    let config = config(DType::F32, WeightFormat::Fp8, 40);
    let block = [&[0x38; 128][..], &1f32.to_le_bytes()].concat();
    let mut bytes = block.repeat(3 * config.n);
    // One in the second row, and one in the padding of the third.
    (bytes[132 + 39], bytes[2 * 132 + 40]) = (0xff, 0x7f);
    let b = HostWeights::from_blocks(config.format, &[3, config.n, 40], bytes).unwrap();
    let c = check_weights(&testing::context(), &config, &b);
    assert_eq!([c[0], c[1], c[2]].map(f32::is_nan), [false, true, false]);
}

#[test]
fn other_layouts_and_lengths_are_refused() {
    let (context, good) = (testing::context(), config(DType::F16, WeightFormat::Q8_0, 64));
    assert_error(
        GroupedGemm::inspect(&context, &Config { layout: Layout::Nn, ..good.clone() }),
        &["`b`", "layout nt"],
    );
    assert_error(GroupedGemm::inspect(&context, &Config { k: 40, ..good }), &["`b`", "multiple of 32"]);
    assert_error(HostWeights::from_blocks(WeightFormat::Q8_0, &[2, 32], vec![0; 67]), &["68 bytes", "67"]);
}
