use proptest::prelude::*;

use super::*;
use crate::blocksparse::{Softmax, SoftmaxConfig, SoftmaxGradients, SoftmaxTensors};
use wgsparse_gpu::{DType, HostTensor};
use wgsparse_reference::SparseSoftmax;
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

/// Checks the softmax and its gradients, and gives y.
fn check_with(
    context: &Context,
    config: &SoftmaxConfig,
    logits: &HostTensor,
    rel: Option<&HostTensor>,
) -> Vec<f32> {
    let (dtype, shape) = (config.dtype, logits.shape());
    let gradient = random(dtype, shape, 7);
    let mut guards = Guards::new(context);
    let (a, dy) = (&guards.input(logits), &guards.input(&gradient));
    let (y, da) = (&guards.output(dtype, shape), &guards.output(dtype, shape));
    let relative = rel.map(|rel| (guards.input(rel), guards.output(dtype, rel.shape())));
    let softmax = Softmax::new(context, &SoftmaxConfig { backward: true, ..config.clone() }).unwrap();
    let drel = relative.as_ref().map(|(_, drel)| drel);
    let record = |encoder: &mut wgpu::CommandEncoder| {
        softmax.record(encoder, &SoftmaxTensors { a, rel: relative.as_ref().map(|(rel, _)| rel), y })?;
        softmax.record_backward(encoder, &SoftmaxGradients { y, dy, da, drel })
    };
    context.submit(record).unwrap();
    let reference = SparseSoftmax::blocksparse(config, logits, rel);
    assert_matches(context, y, &reference.y());
    assert_matches(context, da, &reference.gradient("da", &gradient));
    if let Some(drel) = drel {
        assert_matches(context, drel, &reference.drel(&gradient).unwrap());
    }
    guards.assert_intact();
    context.download(y).unwrap().to_f32()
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
    #![proptest_config(testing::seeded(8))]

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
        for context in testing::contexts() {
            check(&context, &SoftmaxConfig { batch, scale, causal, rel_width, ..SoftmaxConfig::new(dtype, &layout) });
        }
    }
}

#[test]
fn a_very_long_row_gets_its_own_pass_and_the_same_bits_twice() {
    let mask: Vec<bool> = (0..8 * 1100).map(|place| place / 1100 == 2 || place % 1100 == 0).collect();
    let config = SoftmaxConfig::new(DType::F32, &Layout::from_mask(16, [1, 8, 1100], &mask).unwrap());
    for context in testing::contexts() {
        let tiles: Vec<_> = Softmax::inspect(&context, &config)
            .unwrap()
            .kernels
            .into_iter()
            .map(|kernel| kernel.tile)
            .collect();
        assert_eq!(tiles, ["256 of 256 threads a row, 0 units held", "2 of 64 threads a row, 1 units held"]);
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
        testing::contexts().iter().flat_map(|context| [(context, None), (context, Some(5))])
    {
        let config = SoftmaxConfig { causal: true, rel_width, ..SoftmaxConfig::new(DType::F32, &layout) };
        let rel = config.rel_shape().map(|shape| random(DType::F32, &shape, 2));
        let y = check_with(context, &config, &logits, rel.as_ref());
        assert!(y[..256].iter().chain(&y[20 * 16..21 * 16]).all(|&value| value == 0.0));
        assert_eq!(y[256], 1.0);
    }
}

#[test]
fn very_negative_logits_lose_no_accuracy() {
    let layout = Layout::causal(16, 2).unwrap();
    let config = SoftmaxConfig { scale: 0.7, causal: true, ..SoftmaxConfig::new(DType::F32, &layout) };
    let relative = SoftmaxConfig { rel_width: Some(32), ..config.clone() };
    let around =
        |shape: [usize; 4], centre: f64| changed(&shape, shape[3] as u32, move |_, _, value| centre + value);
    for context in testing::contexts() {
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
    let context = testing::context();
    for (shape, percent, batch, width) in
        [([1, 2, 2], 0, 1, 9), ([1, 0, 2], 0, 1, 9), ([1, 2, 2], 100, 0, 9), ([1, 2, 2], 100, 1, 0)]
    {
        let layout = scattered(16, shape, percent, 0);
        check(
            &context,
            &SoftmaxConfig { batch, rel_width: Some(width), ..SoftmaxConfig::new(DType::F16, &layout) },
        );
    }
}

#[test]
fn tensors_may_span_bindings() {
    let context = testing::with_binding_limit(&testing::context(), 4096);
    let config = SoftmaxConfig::new(DType::F32, &Layout::causal(16, 4).unwrap());
    let logits = random(DType::F32, &config.layout.sparse_shape(1), 1);
    let (a, y) = (&context.upload(&logits).unwrap(), &context.zeros(DType::F32, logits.shape()).unwrap());
    assert_eq!(y.bindings().len(), 3);
    let softmax = Softmax::new(&context, &config).unwrap();
    context.submit(|encoder| softmax.record(encoder, &SoftmaxTensors { a, rel: None, y })).unwrap();
    assert_matches(&context, y, &SparseSoftmax::blocksparse(&config, &logits, None).y());
}

#[test]
fn bad_calls_are_named() {
    let context = testing::context();
    let config = SoftmaxConfig::new(DType::F32, &Layout::diagonal(16, 2).unwrap());
    assert_error(
        Softmax::inspect(&context, &SoftmaxConfig { scale: f32::NAN, ..config.clone() }),
        &["scale", "finite"],
    );
    let softmax = Softmax::new(&context, &config).unwrap();
    let [a, y, long] = &[2, 2, 3].map(|blocks| context.zeros(DType::F32, &[1, blocks, 16, 16]).unwrap());
    assert_error(softmax.call(&SoftmaxTensors { a: long, rel: None, y }), &["`a`", "[1, 2, 16, 16]"]);
    assert_error(softmax.call(&SoftmaxTensors { a, rel: Some(long), y }), &["`rel`", "`rel_width`"]);
    assert_error(
        softmax.call_backward(&SoftmaxGradients { y, dy: a, da: long, drel: None }),
        &["`backward`"],
    );
}

#[test]
fn other_teams_give_the_right_result() {
    let (context, config) =
        (testing::context(), SoftmaxConfig::new(DType::F16, &scattered(16, [1, 3, 20], 50, 0)));
    // Each team size comes with three workgroup sizes, so a stride of four varies both.
    for context in
        each_candidate(&context, &Softmax::inspect(&context, &config).unwrap()).into_iter().step_by(4)
    {
        check(&context, &config);
    }
}

#[test]
fn every_candidate_for_hopper_assembles_as_one_kernel() {
    let context = testing::hopper_planning_context();
    for layout in workload_layouts() {
        let config = SoftmaxConfig::new(DType::F16, &layout);

        for context in each_candidate(&context, &Softmax::inspect(&context, &config).unwrap()) {
            assert_eq!(Softmax::inspect(&context, &config).unwrap().kernels.len(), 1);
        }
    }
}

#[test]
fn fixed_sizes_give_the_same_bits_as_tensors_that_are_placed_otherwise() {
    let context = testing::context().with_capabilities(|capabilities| capabilities.software = false);
    let is_fixed = |config: &SoftmaxConfig| {
        Softmax::inspect(&context, config).unwrap().kernels[0].wgsl().contains("const params")
    };
    for (dtype, layout, scale) in [
        (DType::F32, scattered(32, [1, 4, 5], 40, 3), -0.125),
        (DType::F16, Layout::diagonal(32, 8).unwrap(), 1.0),
    ] {
        let config = SoftmaxConfig { scale, causal: true, ..SoftmaxConfig::new(dtype, &layout) };
        assert!(is_fixed(&config) && !is_fixed(&SoftmaxConfig { scale: 0.3, ..config.clone() }));
        let logits = random(dtype, &layout.sparse_shape(1), 1);
        let (a, y) = (&context.upload(&logits).unwrap(), &context.zeros(dtype, logits.shape()).unwrap());
        let softmax = Softmax::new(&context, &config).unwrap();
        context.submit(|encoder| softmax.record(encoder, &SoftmaxTensors { a, rel: None, y })).unwrap();
        assert_eq!(context.download(y).unwrap().to_f32(), check_with(&context, &config, &logits, None));
    }
}
