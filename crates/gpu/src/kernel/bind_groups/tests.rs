use super::MOST_KEPT;
use crate::testing::{self, private_context};
use crate::{Call, Context, DType, Filler, HostTensor, Planner, PreparedCall, Tensor, list_adapters, lock};

/// The groups, from the least recently used.
fn kept(context: &Context) -> Vec<wgpu::BindGroup> {
    let kept = lock(&context.shared.bind_groups.kept);
    assert!(kept.by_lease.values().all(|bound| kept.groups.contains_key(bound)), "a stale index");
    kept.groups.iter().map(|(_, entry)| entry.group.clone()).collect()
}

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

#[test]
fn a_repeated_call_reuses_its_bind_group_and_a_changed_one_does_not() {
    let context = private_context();
    let tensor = context.zeros(DType::F32, &[4]).unwrap();
    let generate = |seed| {
        let source = HostTensor::random(DType::F32, &[4], seed, 1.0).unwrap();
        context.write(&tensor, &source).unwrap();
        assert_eq!(context.download(&tensor).unwrap().bytes(), source.bytes());
        kept(&context)
    };
    assert_eq!(generate(1).len(), 1);
    let both = generate(2);
    assert_eq!(both.len(), 2);
    assert_eq!(generate(1), [both[1].clone(), both[0].clone()]);
}

#[test]
fn kept_bind_groups_hold_no_dropped_tensor() {
    let context = private_context();
    let count = || kept(&context).len();
    let owned = context.zeros(DType::F32, &[2, 4]).unwrap();
    let foreign = testing::context().zeros(DType::F32, &[2, 4]).unwrap();
    let wrapped = context.wrap(foreign.locate(0).0, 0, 16, DType::F32, &[1, 4]).unwrap();
    for tensor in [&owned, &foreign, &wrapped] {
        context.poison(tensor).unwrap();
    }
    assert_eq!(count(), 2);
    drop(wrapped);
    let view = owned.row_range(0..1);
    drop(owned);
    assert_eq!(count(), 1);
    drop(view);
    assert_eq!(count(), 0);
}

#[test]
fn a_second_round_of_many_layers_and_batch_sizes_creates_nothing() {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
    let (device, queue) = crate::open_default_device(&adapter).unwrap();
    let context = Context::from_device(&adapter, &device, &queue);
    let filler = filler(&context);
    // A tensor for each of the 13 dispatches of 48 layers.
    let tensors: Vec<_> = (0..48 * 13).map(|_| context.zeros(DType::F32, &[8, 4]).unwrap()).collect();
    let round = || {
        let mut encoder = context.device().create_command_encoder(&Default::default());
        for (batch, tensor) in (1..=8).flat_map(|batch| tensors.iter().map(move |tensor| (batch, tensor))) {
            zeroing(&context, &filler, tensor, 0..batch).record(&mut encoder).unwrap();
        }
        kept(&context)
    };
    let first = round();
    assert_eq!(first.len(), 48 * 13 * 8);
    // From here on, making a buffer is an error.
    device.destroy();
    assert!(round() == first);
}

#[test]
fn the_least_recently_used_is_evicted_and_its_calls_stay_right() {
    let context = private_context();
    let filler = filler(&context);
    let tensor = context.zeros(DType::I32, &[3, 1]).unwrap();
    context.write(&tensor, &HostTensor::from_i32(tensor.shape(), &vec![7; tensor.rows()]).unwrap()).unwrap();
    let zero = |row: usize| zeroing(&context, &filler, &tensor, row..row + 1);
    let mut encoder = context.device().create_command_encoder(&Default::default());
    zero(0).record(&mut encoder).unwrap();
    let prepared = PreparedCall::from(zero(1));
    zero(2);
    let early = kept(&context);
    // wgpu visits every live buffer when it makes one, so these groups share few tensors and uniforms.
    let others: Vec<_> =
        (0..MOST_KEPT.div_ceil(100)).map(|_| context.zeros(DType::I32, &[100, 1]).unwrap()).collect();
    for (other, start) in (0..MOST_KEPT).map(|count| (count / 100, count % 100)) {
        zeroing(&context, &filler, &others[other], start..start + 1);
        zero(2);
    }
    let late = kept(&context);
    assert_eq!(late.len(), MOST_KEPT);
    assert_eq!(early.iter().map(|group| late.contains(group)).collect::<Vec<_>>(), [false, false, true]);

    prepared.record(&mut encoder);
    context.queue().submit([encoder.finish()]);
    let values = context.download(&tensor).unwrap().to_i32();
    assert_eq!(values, [0, 0, 7]);
    drop((prepared, tensor, others));
    assert!(kept(&context).is_empty());
}
