//! Row views and partial writes.

use std::ops::Range;
use wgsparse::dense::{self, Dense};
use wgsparse::ffn::{DenseFfn, DenseFfnConfig, DenseFfnTensors, Weights};
use wgsparse::gelu_sparse::{self, GeluSparse};
use wgsparse::sigma_schedule::{self, SigmaSchedule};
use wgsparse::{Context, DType, HostTensor, Tensor};
use wgsparse_reference as reference;

use crate::support::{self, assert_error, assert_matches, random, submit};

/// f32 `[4, 10, 5]`: whole, split, wrapped with gaps, and wrapped and split.
pub fn every_kind(context: &Context) -> [Tensor; 4] {
    let (shape, narrow) = ([4, 10, 5], support::with_binding_limit(context, 512));
    let wrapped = |context: &Context, pitch| {
        let buffer = support::context().zeros(DType::I32, &[4096]).unwrap();
        context.wrap(buffer.locate(0).0, 256, pitch, DType::F32, &shape).unwrap()
    };
    let zeros = |context: &Context| context.zeros(DType::F32, &shape).unwrap();
    [zeros(context), zeros(&narrow), wrapped(context, 48), wrapped(&narrow, 256)]
}

/// Rows that hold `source`, `before` rows into a tensor of NaN.
fn inside(context: &Context, before: usize, source: &HostTensor) -> Tensor {
    let whole = context.zeros(source.dtype(), &[before + source.rows() + 3, source.cols()]).unwrap();
    context.poison(&whole).unwrap();
    context.write_rows(&whole, before, source).unwrap();
    whole.view_rows(before..before + source.rows()).unwrap()
}

#[test]
fn a_partial_write_changes_its_rows_and_no_others() {
    let context = support::context();
    for tensor in every_kind(&context) {
        let mut expected = vec![0.0; 200];
        for (seed, rows) in (0..).zip([0..40, 7..23, 39..40, 10..20, 40..40, 3..3, 9..12]) {
            let generated = random(DType::F32, &[rows.len(), 5], seed);
            let source = if seed % 2 == 0 { generated.stored().unwrap() } else { generated };
            context.write_rows(&tensor, rows.start, &source).unwrap();
            expected[5 * rows.start..5 * rows.end].copy_from_slice(&source.to_f32());
            assert_eq!(context.download(&tensor).unwrap().to_f32(), expected);
            let view = tensor.view_rows(rows.start / 2..40).unwrap();
            let view = view.view_rows(rows.start.div_ceil(2)..rows.end - rows.start / 2).unwrap();
            assert_eq!(context.download(&view).unwrap().bytes(), source.bytes());
        }
    }
}

#[test]
fn an_application_finds_a_views_rows_in_its_bindings() {
    let context = support::context();
    for tensor in every_kind(&context) {
        let source = random(DType::F32, tensor.shape(), 1);
        context.write(&tensor, &source).unwrap();
        let view = tensor.view_rows(13..31).unwrap();
        for row in 0..18 {
            let (place, rows) = (view.first_row() + row, view.rows_per_binding());
            let binding = view.bindings().nth(place / rows).unwrap();
            let offset = (place % rows * view.row_pitch()) as u64;
            assert!(offset + 32 <= binding.size.unwrap().get());
            let staging = context.readable_buffer(4).unwrap();
            submit(&context, |encoder| {
                encoder.copy_buffer_to_buffer(binding.buffer, binding.offset + offset, &staging, 0, 4)
            });
            let found: f32 =
                pollster::block_on(context.read_mapped(staging.slice(..), bytemuck::pod_read_unaligned))
                    .unwrap();
            assert_eq!(f64::from(found), source.at(13 + row, 0));
        }
    }
}

#[test]
fn rows_and_shapes_that_do_not_fit_are_refused() {
    let context = support::context();
    let [tensor, split, ..] = every_kind(&context);
    assert_error(tensor.view_rows(38..41), &["38..41", "40 rows", "[4, 10, 5]"]);
    assert_error(tensor.view_rows(Range { start: 5, end: 4 }), &["5..4"]);
    let write =
        |first_row, dtype, cols| context.write_rows(&tensor, first_row, &random(dtype, &[2, cols], 0));
    assert_error(write(39, DType::F32, 5), &["39..41"]);
    assert_error(write(usize::MAX, DType::F32, 5), &["40 rows"]);
    assert_error(write(0, DType::F32, 4), &["`source`", "[2, 5]"]);
    assert_error(write(0, DType::F16, 5), &["`source`", "f16"]);
    assert_error(tensor.view_as(&[20, 10]), &["[4, 10, 5]", "[20, 10]"]);
    assert_error(tensor.view_as(&[usize::MAX, 2, 5]), &["too large"]);
    assert_eq!(split.view_rows(10..30).unwrap().view_as(&[2, 10, 5]).unwrap().shape(), [2, 10, 5]);
    assert_error(split.view_rows(5..25).unwrap().view_as(&[2, 10, 5]), &["inside a slice of 10 rows"]);
}

#[test]
fn one_dispatch_writes_two_ranges_of_one_binding_except_in_a_browser() {
    for strict in support::contexts() {
        let context = strict.with_capabilities(|capabilities| capabilities.forbids_aliased_writes = false);
        // Rows of three and of two floats have one pitch.
        let sigmas = context.zeros(DType::F32, &[2, 3]).unwrap();
        let timesteps = context.wrap(sigmas.locate(0).0, 0, 16, DType::F32, &[2, 2]).unwrap();
        let row = |of: &Tensor, row| of.view_rows(row..row + 1).unwrap().view_as(&[of.cols()]).unwrap();
        let tensors = sigma_schedule::Tensors {
            sigmas: &row(&sigmas, 1),
            timesteps: &row(&timesteps, 0),
            num_model_evals: &context.zeros(DType::I32, &[1]).unwrap(),
        };
        let run =
            |context| SigmaSchedule::new(context, &sigma_schedule::Config::new(3))?.run(&tensors, 3, 3.0);
        assert_error(run(&strict), &["`sigmas`", "`timesteps`", "WebGPU forbids"]);
        run(&context).unwrap();
        assert_eq!(context.download(tensors.sigmas).unwrap().to_f32(), [1.0, 0.75, 0.0]);
        assert_eq!(context.download(tensors.timesteps).unwrap().to_f32(), [0.0, 0.25]);
    }
}

#[test]
fn tokens_may_be_a_view_across_bindings() {
    // A binding holds 32 rows of x and 64 of y, so the plans expect one for each.
    let context = support::with_binding_limit(&support::context(), 2048);
    let (tokens, weights) = (random(DType::F32, &[9, 16], 1), random(DType::F32, &[16, 8], 2));
    let (x, y) = (&inside(&context, 29, &tokens), &inside(&context, 59, &random(DType::F32, &[9, 8], 3)));
    assert_eq!([x, y].map(|view| view.bindings().len()), [2, 2]);

    let config = gelu_sparse::Config::new(DType::F32, 9, 8);
    let gate = GeluSparse::new(&context, &config).unwrap();
    context.submit(|encoder| gate.record(encoder, &gelu_sparse::Tensors { x, y })).unwrap();
    assert_matches(&context, y, &reference::gelu_sparse::expected(&tokens, &config).unwrap());

    let product = Dense::new(&context, &dense::Config::new(DType::F32, 9, 8, 16)).unwrap();
    let tensors = dense::Tensors { a: x, b: &inside(&context, 5, &weights), c: y };
    context.submit(|encoder| product.record(encoder, &tensors)).unwrap();
    assert_matches(&context, y, &reference::dense::product(&tokens, &weights, false, false));
    let across = &inside(&context, 60, &weights);
    assert_error(product.prepare(&dense::Tensors { b: across, ..tensors }), &["`b` spans 2 bindings"]);

    let block =
        reference::swiglu::Block::random(DType::F32, [&[9, 16], &[8, 16], &[16, 8]], [1, 2, 3, 4]).unwrap();
    let [gate, up, down] = &[&block.w_gate, &block.w_up, &block.w_down].map(|host| inside(&context, 3, host));
    let (x, y) = (&inside(&context, 29, &block.x), &inside(&context, 27, &tokens));
    let ffn = DenseFfn::new(&context, &DenseFfnConfig::new(DType::F32, 9, 16, 8)).unwrap();
    let tensors = DenseFfnTensors { x, weights: Weights { gate, up, down }, y, activations: None };
    context.submit(|encoder| ffn.record(encoder, &tensors)).unwrap();
    assert_matches(&context, y, &reference::ffn::dense(&block, None).unwrap()[0]);
    let weights = Weights { up: &inside(&context, 30, &block.w_up), ..tensors.weights };
    assert_error(ffn.prepare(&DenseFfnTensors { weights, ..tensors }), &["`w_up`", "must start"]);
}

#[test]
fn columns_are_a_view_that_operators_read_and_write_across_bindings() {
    use wgsparse::copy::{Config, TensorCopy, Tensors};
    for context in [support::context(), support::with_binding_limit(&support::context(), 512)] {
        let values: Vec<_> = (0..20 * 14).map(|index| index as f32).collect();
        let [from, to] =
            [&values, &vec![-1.0; values.len()]].map(|values| support::upload(&context, &[20, 14], values));
        let (source, destination) = (&from.view_cols(4..12).unwrap(), &to.view_cols(0..8).unwrap());
        let copy = TensorCopy::new(&context, &Config::new(DType::F32)).unwrap();
        context.submit(|encoder| copy.record(encoder, &Tensors { source, destination })).unwrap();
        let expected = values.iter().map(|&value| if value % 14.0 < 8.0 { value + 4.0 } else { -1.0 });
        assert_eq!(context.download(&to).unwrap().to_f32(), expected.collect::<Vec<_>>());
        assert_eq!(
            context.download(&from.view_cols(12..14).unwrap()).unwrap().to_f32()[38..],
            [278.0, 279.0]
        );
        for cols in [2..8, 4..6, 8..16, 4..4] {
            support::assert_error(from.view_cols(cols), &["columns", "groups of 4"]);
        }
    }
}
