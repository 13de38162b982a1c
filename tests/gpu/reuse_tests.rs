//! What repeated calls reuse: the caches, and prepared calls.

use std::sync::atomic::Ordering::Relaxed;

use super::bind_groups::MOST_KEPT;
use super::*;
use wgsparse_ops::dense;
use wgsparse_ops::dense::Dense;
use wgsparse_testing as testing;
use wgsparse_testing::assert_matches;
use wgsparse_testing::private_context;
use wgsparse_testing::random;
use wgsparse_gpu::DType;
use wgsparse_gpu::Error;
use wgsparse_gpu::HostTensor;
use wgsparse_ops::csr;
use wgsparse_reference as reference;

fn filler(context: &Context) -> Filler {
    let mut planner = Planner::new(context, DType::F32);
    let filler = Filler::constant(&mut planner).unwrap();
    planner.build().unwrap();
    filler
}

fn zeroing(context: &Context, filler: &Filler, tensor: &Tensor, rows: std::ops::Range<usize>) -> Call {
    let mut call = Call::new(context);
    filler.zero(&mut call, &tensor.row_range(rows)).unwrap();
    call
}

fn submit(context: &Context, call: &PreparedCall) {
    let record = |encoder: &mut wgpu::CommandEncoder| {
        call.record(encoder);
        Ok(())
    };
    context.submit(record).unwrap();
}

#[test]
fn a_repeated_call_reuses_its_bind_group_and_a_changed_one_does_not() {
    let context = private_context();
    let tensor = context.zeros(DType::F32, &[4]).unwrap();
    let generate = |seed| {
        let source = HostTensor::random(DType::F32, &[4], seed, 1.0).unwrap();
        context.write(&tensor, &source).unwrap();
        assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        context.shared.bind_groups.kept()
    };
    assert_eq!(generate(1).len(), 1);
    let both = generate(2);
    assert_eq!(both.len(), 2);
    assert_eq!(generate(1), [both[1].clone(), both[0].clone()]);
}

#[test]
fn kept_bind_groups_hold_no_dropped_tensor() {
    let context = private_context();
    let kept = || context.shared.bind_groups.kept().len();
    let owned = context.zeros(DType::F32, &[2, 4]).unwrap();
    let foreign = testing::context().zeros(DType::F32, &[2, 4]).unwrap();
    let wrapped = context.wrap(foreign.locate(0).0, 0, 16, DType::F32, &[1, 4]).unwrap();
    for tensor in [&owned, &foreign, &wrapped] {
        context.poison(tensor).unwrap();
    }
    assert_eq!(kept(), 2);
    drop(wrapped);
    let view = owned.row_range(0..1);
    drop(owned);
    assert_eq!(kept(), 1);
    drop(view);
    assert_eq!(kept(), 0);
}

#[test]
fn a_second_round_of_many_layers_and_batch_sizes_creates_nothing() {
    let context = private_context();
    let filler = filler(&context);
    // A tensor for each of the 13 dispatches of 48 layers.
    let tensors: Vec<_> = (0..48 * 13).map(|_| context.zeros(DType::F32, &[8, 4]).unwrap()).collect();
    let round = || {
        let mut encoder = context.device().create_command_encoder(&Default::default());
        for (batch, tensor) in (1..=8).flat_map(|batch| tensors.iter().map(move |tensor| (batch, tensor))) {
            zeroing(&context, &filler, tensor, 0..batch).record(&mut encoder).unwrap();
        }
        (context.shared.bind_groups.kept(), context.shared.filled_buffers.load(Relaxed))
    };
    let first = round();
    assert_eq!(first.0.len(), 48 * 13 * 8);
    assert!(round() == first);
}

#[test]
fn the_least_recently_used_is_evicted_and_its_calls_stay_right() {
    let context = private_context();
    let filler = filler(&context);
    let tensor = context.zeros(DType::I32, &[MOST_KEPT + 3, 1]).unwrap();
    context.write(&tensor, &HostTensor::from_i32(tensor.shape(), &vec![7; tensor.rows()]).unwrap()).unwrap();
    let zero = |row: usize| zeroing(&context, &filler, &tensor, row..row + 1);
    let mut encoder = context.device().create_command_encoder(&Default::default());
    zero(0).record(&mut encoder).unwrap();
    let prepared = PreparedCall::from(zero(1));
    zero(2);
    let early = context.shared.bind_groups.kept();
    for row in 3..tensor.rows() {
        zero(row);
        zero(2);
    }
    let kept = context.shared.bind_groups.kept();
    assert_eq!(kept.len(), MOST_KEPT);
    assert_eq!(early.iter().map(|group| kept.contains(group)).collect::<Vec<_>>(), [false, false, true]);

    prepared.record(&mut encoder);
    context.queue().submit([encoder.finish()]);
    let values = context.download(&tensor).unwrap().to_i32();
    assert!(values[..2] == [0, 0] && values[2..].iter().all(|&value| value == 7));
    drop((prepared, tensor));
    assert!(context.shared.bind_groups.kept().is_empty());
}

#[test]
fn a_prepared_call_reads_new_values_on_any_thread_and_in_any_pass() {
    let context = private_context();
    let b = random(DType::F16, &[9, 5], 0);
    let [a, c] = [9, 5].map(|cols| context.zeros(DType::F16, &[3, cols]).unwrap());
    let product = Dense::new(&context, &dense::Config::new(DType::F16, 3, 5, 9)).unwrap();
    let call = product.prepare(&dense::Tensors { a: &a, b: &context.upload(&b).unwrap(), c: &c }).unwrap();
    drop(product);
    assert_eq!(format!("{call:?}"), r#"PreparedCall(["product"])"#);
    for seed in [1, 2] {
        let values = random(DType::F16, a.shape(), seed);
        context.write(&a, &values).unwrap();
        let made = context.shared.filled_buffers.load(Relaxed);
        let mut encoder = context.device().create_command_encoder(&Default::default());
        std::thread::scope(|scope| {
            scope.spawn(|| call.clone().encode(&mut encoder.begin_compute_pass(&Default::default())));
        });
        context.queue().submit([encoder.finish()]);
        assert_eq!(context.shared.filled_buffers.load(Relaxed), made);
        assert_matches(&context, &c, &reference::dense::product(&values, &b, false, false));
    }
}

#[test]
fn a_prepared_call_keeps_its_tensors_scratch_and_tables_counted() {
    let context = private_context();
    let in_use = || context.shared.allocated_bytes.load(Relaxed);
    let pattern = csr::Pattern::new(2, &[0, 1, 3], &[1, 0, 1]).unwrap();
    let softmax = csr::Softmax::new(&context, &csr::SoftmaxConfig::new(DType::F32, &pattern)).unwrap();
    let [values, y] = [(); 2].map(|()| context.zeros(DType::F32, &[1, 3]).unwrap());
    let call = softmax.prepare(&csr::SoftmaxTensors { values: &values, y: &y }).unwrap();
    let all = in_use();
    drop((softmax, pattern, values));
    // The table that joins long rows is empty.
    assert_eq!(in_use(), all);
    submit(&context, &call);
    assert_eq!(context.download(&y).unwrap().to_f32(), [1.0, 0.5, 0.5]);
    drop((call, y));
    assert_eq!(in_use(), 0);
}

#[test]
fn on_a_lost_borrowed_device_all_but_a_repeated_record_fails() {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let context = Context::from_device(&adapter, &device, &queue);
    let config = dense::Config::new(DType::F32, 2, 2, 2);
    let product = Dense::new(&context, &config).unwrap();
    let [a, b, c, other] = &[(); 4].map(|()| context.zeros(DType::F32, &[2, 2]).unwrap());
    let tensors = dense::Tensors { a, b, c };
    product.prepare(&tensors).unwrap();
    device.destroy();
    product.record(&mut device.create_command_encoder(&Default::default()), &tensors).unwrap();
    for result in [
        Dense::new(&context, &config).map(drop),
        product.prepare(&dense::Tensors { c: other, ..tensors }).map(drop),
        context.submit(|encoder| product.record(encoder, &tensors)),
        context.wait(),
        context.write_rows(a, 1, &HostTensor::from_f32(DType::F32, &[2], &[0.0; 2]).unwrap()),
        context.download(c).map(drop),
    ] {
        assert!(matches!(result, Err(Error::DeviceLost(_))), "{result:?}");
    }
}
