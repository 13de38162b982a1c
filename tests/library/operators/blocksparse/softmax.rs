use proptest::prelude::*;
use wgsparse::blocksparse::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxKernels, SoftmaxTensors};
use wgsparse::reference::{Sources, WithGradients};
use wgsparse::{DType, HostTensor};
use wgsparse_gpu::with;
use wgsparse_reference::SparseSoftmax;

use super::*;
use crate::support::{self, assert_error, guarded, hopper, random, unguarded};

/// Checks the softmax and its gradients, and gives y.
fn check_with(
    context: &Context,
    config: &SoftmaxConfig,
    logits: &HostTensor,
    rel: Option<&HostTensor>,
) -> Vec<f32> {
    let (dy, reference) =
        (random(config.dtype, logits.shape(), 7), SparseSoftmax::blocksparse(config, logits, rel));
    let sources = Sources::new().with("a", logits).with("rel", rel).with("dy", &dy);
    guarded::<WithGradients<SoftmaxKernels>>(context, &with!(config.clone(), backward = true), &sources)
        .matching(&[reference.y(), reference.gradient("da", &dy)])
        .matching(&rel.map(|_| reference.drel(&dy).unwrap()))
        .floats("y")
}

fn check(context: &Context, config: &SoftmaxConfig) -> Vec<f32> {
    let rel = config.rel_shape().map(|shape| random(config.dtype, &shape, 2));
    check_with(
        context,
        config,
        &random(config.dtype, &config.layout.sparse_shape(config.batch), 1),
        rel.as_ref(),
    )
}

/// Normal values, each passed through `change` with its row and column.
fn changed(shape: &[usize], seed: u32, change: impl Fn(usize, usize, f64) -> f64 + Sync) -> HostTensor {
    let normal = random(DType::F32, shape, seed);
    let fill = |row, values: &mut [f64]| {
        (0..values.len()).for_each(|col| values[col] = change(row, col, normal.at(row, col)));
    };
    HostTensor::from_rows(DType::F32, shape, fill).unwrap()
}

proptest! {
    #![proptest_config(support::seeded(8))]

    #[test]
    fn ragged_rows_match_the_reference(
        block in prop::sample::select(&[16usize, 32, 64, 128][..]),
        shape in [1..3usize, 1..4usize, 1..6usize],
        percent in 20..120u32,
        batch in 1..3usize,
        scale in prop::sample::select(&[1.0f32, 0.3, -0.7, 0.0][..]),
        causal in any::<bool>(),
        rel_width in prop::option::of(prop_oneof![1..20usize, 100..400usize]),
        dtype in prop::sample::select(&DType::FLOATS[..]),
    ) {
        let layout = scattered(block, shape, percent, percent);
        for context in support::contexts() {
            check(&context, &with!(SoftmaxConfig::new(dtype, &layout), batch, scale, causal, rel_width));
        }
    }
}

#[test]
fn a_very_long_row_gets_its_own_pass_and_the_same_bits_twice() {
    let mask: Vec<bool> = (0..8 * 1100).map(|place| place / 1100 == 2 || place % 1100 == 0).collect();
    let config = SoftmaxConfig::new(DType::F32, &Layout::from_mask(16, [1, 8, 1100], &mask).unwrap());
    for context in support::contexts() {
        let tiles: Vec<_> = Softmax::inspect(&context, &config)
            .unwrap()
            .kernels
            .into_iter()
            .map(|kernel| kernel.tile)
            .collect();
        assert_eq!(
            tiles,
            ["256 of 256 threads a row, 0 vectors held", "2 of 64 threads a row, 1 vectors held"]
        );
        assert_eq!(check(&context, &config), check(&context, &config));
    }
}

#[test]
fn masked_rows_are_zeros_whatever_they_hold() {
    // The first block lies right of the diagonal, and the second on it.
    let layout = Layout::from_mask(16, [1, 2, 2], &[false, true, false, true]).unwrap();
    let logits = changed(&layout.sparse_shape(1), 1, |row, col, value| match row {
        _ if row < 16 + col => f64::NAN,
        20 => f64::NEG_INFINITY,
        _ => value,
    });
    for (context, rel_width) in
        support::contexts().iter().flat_map(|context| [(context, None), (context, Some(5))])
    {
        let config = with!(SoftmaxConfig::new(DType::F32, &layout), causal = true, rel_width);
        let rel = config.rel_shape().map(|shape| random(DType::F32, &shape, 2));
        let y = check_with(context, &config, &logits, rel.as_ref());
        assert!(y[..256].iter().chain(&y[20 * 16..21 * 16]).all(|&value| value == 0.0));
        assert_eq!(y[256], 1.0);
    }
}

#[test]
fn very_negative_logits_lose_no_accuracy() {
    let layout = Layout::causal(16, 2).unwrap();
    let config = with!(SoftmaxConfig::new(DType::F32, &layout), scale = 0.7, causal = true);
    let relative = with!(config.clone(), rel_width = Some(32));
    let around =
        |shape: [usize; 4], centre: f64| changed(&shape, shape[3] as u32, move |_, _, value| centre + value);
    for context in support::contexts() {
        check_with(&context, &config, &around(layout.sparse_shape(1), -20000.0), None);
        for (a, rel) in [(-20000.0, 0.0), (0.0, -20000.0)] {
            check_with(
                &context,
                &relative,
                &around(layout.sparse_shape(1), a),
                Some(&around([1, 1, 32, 32], rel)),
            );
        }
    }
}

#[test]
fn empty_layouts_and_dimensions_work() {
    let context = support::context();
    for (shape, percent, batch, width) in
        [([1, 2, 2], 0, 1, 9), ([1, 0, 2], 0, 1, 9), ([1, 2, 2], 100, 0, 9), ([1, 2, 2], 100, 1, 0)]
    {
        let layout = scattered(16, shape, percent, 0);
        check(&context, &with!(SoftmaxConfig::new(DType::F16, &layout), batch, rel_width = Some(width)));
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 4096);
    let config = SoftmaxConfig::new(DType::F32, &Layout::causal(16, 4).unwrap());
    let logits = random(DType::F32, &config.layout.sparse_shape(1), 1);
    let outcome = unguarded::<SoftmaxKernels>(&context, &config, &Sources::new().with("a", &logits));
    assert_eq!(
        outcome.matching([&SparseSoftmax::blocksparse(&config, &logits, None).y()])["y"].bindings().len(),
        3
    );
}

#[test]
fn bad_calls_are_named() {
    let context = support::context();
    let config = SoftmaxConfig::new(DType::F32, &Layout::diagonal(16, 2).unwrap());
    assert_error(Softmax::inspect(&context, &with!(config.clone(), scale = f32::NAN)), &["scale", "finite"]);
    let softmax = Softmax::new(&context, &config).unwrap();
    let [a, y, long] = &[2, 2, 3].map(|blocks| context.zeros(DType::F32, &[1, blocks, 16, 16]).unwrap());
    assert_error(softmax.prepare(&SoftmaxTensors { a: long, rel: None, y }), &["`a`", "[1, 2, 16, 16]"]);
    assert_error(softmax.prepare(&SoftmaxTensors { a, rel: Some(long), y }), &["`rel`", "no use"]);
    assert_error(
        softmax.prepare_backward(&SoftmaxGradients { y, dy: a, da: long, drel: None }),
        &["`backward`"],
    );
}

#[test]
fn other_teams_give_the_right_result() {
    let (context, config) =
        (support::context(), SoftmaxConfig::new(DType::F16, &scattered(16, [1, 3, 20], 50, 0)));
    // Each team size comes with three workgroup sizes, so a stride of four varies both.
    for context in
        each_candidate(&context, &Softmax::inspect(&context, &config).unwrap()).into_iter().step_by(4)
    {
        check(&context, &config);
    }
}

#[test]
fn every_candidate_for_hopper_assembles_as_one_kernel() {
    let context = hopper();
    for layout in workload_layouts() {
        let config = SoftmaxConfig::new(DType::F16, &layout);

        for context in each_candidate(&context, &Softmax::inspect(&context, &config).unwrap()) {
            assert_eq!(Softmax::inspect(&context, &config).unwrap().kernels.len(), 1);
        }
    }
}

#[test]
fn fixed_sizes_give_the_same_bits_as_tensors_that_are_placed_otherwise() {
    let context = support::as_a_gpu(&support::context());
    let is_fixed = |config: &SoftmaxConfig| {
        Softmax::inspect(&context, config).unwrap().kernels[0].wgsl().contains("const params")
    };
    for (dtype, layout, scale) in [
        (DType::F32, scattered(32, [1, 4, 5], 40, 3), -0.125),
        (DType::F16, Layout::diagonal(32, 8).unwrap(), 1.0),
    ] {
        let config = with!(SoftmaxConfig::new(dtype, &layout), scale, causal = true);
        assert!(is_fixed(&config) && !is_fixed(&with!(config.clone(), scale = 0.3)));
        let logits = random(dtype, &layout.sparse_shape(1), 1);
        let tight = unguarded::<SoftmaxKernels>(&context, &config, &Sources::new().with("a", &logits));
        assert_eq!(tight.floats("y"), check_with(&context, &config, &logits, None));
    }
}
