use proptest::prelude::*;
use wgsparse::reference::{Allocator, Guards};
use wgsparse::sigma_schedule::{Config, Grid, SigmaSchedule, Tensors};
use wgsparse_bench::suites::HostSchedule;
use wgsparse_gpu::host::random;
use wgsparse_gpu::{Call, Context, DType, HostTensor, Planner, Shader, Tier};
use wgsparse_reference::sigma_schedule::Schedule;

use crate::support::{self, assert_error, contexts};

const MOST_STEPS: usize = 1 << 24;

/// Builds a schedule in guarded tensors of `capacity`, and holds every bit against the reference.
#[track_caller]
fn on_gpu(context: &Context, steps: usize, capacity: usize, shift: f64) -> Schedule {
    let schedule = SigmaSchedule::new(context, &Config::new(capacity)).unwrap();
    assert_eq!(schedule.plan().tier, Tier::Portable);
    let guards = Guards::new(context);
    // The guards of the longest schedules would not fit a binding.
    let output = |dtype, length| match length < 1 << 22 {
        true => guards.output(dtype, &[length]).unwrap(),
        false => context.zeros(dtype, &[length]).unwrap(),
    };
    let tensors = Tensors {
        sigmas: &output(DType::F32, capacity),
        timesteps: &output(DType::F32, capacity - 1),
        num_model_evals: &output(DType::I32, 1),
    };
    let length = schedule.run(&tensors, steps, shift).unwrap();
    let floats = |tensor| bytemuck::pod_collect_to_vec(&context.download(tensor).unwrap().bytes());
    let (mut sigmas, mut timesteps) = (floats(tensors.sigmas), floats(tensors.timesteps));
    Schedule::new(&Grid::new(steps, shift).unwrap()).verify(length, &sigmas, &timesteps).unwrap();
    pollster::block_on(guards.check()).unwrap();
    sigmas.truncate(length);
    timesteps.truncate(length - 1);
    Schedule { sigmas, timesteps }
}

fn on_host(steps: usize, shift: f64) -> Schedule {
    let mut built = HostSchedule::default();
    // What an earlier schedule left must not show.
    built.build(&Grid::new(77, 2.0).unwrap());
    built.build(&Grid::new(steps, shift).unwrap());
    Schedule { sigmas: built.sigmas, timesteps: built.timesteps }
}

#[test]
fn every_path_has_the_checksums_of_pytorch() {
    let lines: Vec<_> = include_str!("../../data/sigma-crc32.tsv").lines().skip(1).collect();
    assert_eq!(lines.len(), 10);
    for line in lines {
        let fields: Vec<&str> = line.split('\t').collect();
        let (steps, shift) = (fields[0].parse().unwrap(), fields[1].parse().unwrap());
        let reference = Schedule::new(&Grid::new(steps, shift).unwrap());
        let checksum = |values: &[f32]| format!("{:08x}", crc32fast::hash(bytemuck::cast_slice(values)));
        for Schedule { sigmas, timesteps } in
            [reference, on_host(steps, shift), on_gpu(&support::context(), steps, steps, shift)]
        {
            assert_eq!(
                [sigmas.len().to_string(), checksum(&sigmas), checksum(&timesteps)],
                fields[2..],
                "{line}"
            );
        }
    }
}

proptest! {
    #![proptest_config(support::seeded(60))]

    #[test]
    fn any_steps_and_shift_give_the_bits_of_the_reference(
        steps in prop_oneof![2..40usize, 1020..1030usize, 40..100_000usize],
        spare in prop_oneof![Just(0), 0..3000usize],
        shift in prop_oneof![
            (-4.0..30.0f64).prop_map(|power| 10f64.powf(power)),
            (-4.0..5.0f64).prop_map(|power| 10f64.powf(power)),
            (-50..0).prop_map(|power| 1.0 + 2f64.powi(power)),
            Just(1.0),
        ],
    ) {
        let host = on_host(steps, shift);
        for context in contexts() {
            on_gpu(&context, steps, steps + spare, shift).verify(host.sigmas.len(), &host.sigmas, &host.timesteps).unwrap();
        }
    }
}

#[test]
fn the_ends_of_both_ranges_work() {
    let context = support::context();
    for (steps, shift) in [(2, 1e-4), (2, 1e30), (5000, 1e30), (MOST_STEPS, 1e-4)] {
        on_gpu(&context, steps, steps, shift);
    }
    on_gpu(&context.with_capabilities(|capabilities| capabilities.grid_width = 4), 10_500, 10_500, 1e4);
}

#[test]
fn two_calls_in_one_submission_keep_their_own_steps() {
    let context = support::context();
    let schedule = SigmaSchedule::new(&context, &Config::new(5000)).unwrap();
    let calls = [(5000, 1e4), (3000, 1e5)].map(|(steps, shift)| {
        let shapes = [(DType::F32, 5000), (DType::F32, 4999), (DType::I32, 1)];
        (steps, shift, shapes.map(|(dtype, length)| context.zeros(dtype, &[length]).unwrap()))
    });
    let record = |encoder: &mut _| {
        calls.iter().try_for_each(|(steps, shift, [sigmas, timesteps, num_model_evals])| {
            schedule.record(encoder, &Tensors { sigmas, timesteps, num_model_evals }, *steps, *shift)
        })
    };
    context.submit(record).unwrap();
    for (steps, shift, tensors) in calls {
        let [sigmas, timesteps, evals] = tensors.map(|tensor| context.download(&tensor).unwrap().to_f32());
        let reference = Schedule::new(&Grid::new(steps, shift).unwrap());
        reference.verify(evals[0] as usize + 1, &sigmas, &timesteps).unwrap();
    }
}

#[test]
fn the_gate_sees_one_bit() {
    let reference = Schedule::new(&Grid::new(3, 3.0).unwrap());
    assert!(reference.verify(3, &[1.0, 0.75, 0.0, 0.0], &[0.0, 0.25, 0.0]).is_ok());
    assert!(reference.verify(3, &[1.0, 0.75f32.next_up(), 0.0], &[0.0, 0.25]).is_err());
    assert!(reference.verify(3, &[1.0, 0.75, 0.0], &[-0.0, 0.25]).is_err());
    assert!(reference.verify(3, &[1.0, 0.75, 0.0, f32::NAN], &[0.0, 0.25, 0.0]).is_err());
    assert!(reference.verify(2, &[1.0, 0.75, 0.0], &[0.0, 0.25]).is_err());
}

/// Operands for `exact_test.wgsl`: random ones, and those whose few set or clear bits make ties and carries.
fn operands() -> Vec<[f32; 4]> {
    let value = |draw: u32, place: u32, powers: std::ops::Range<i32>| {
        let bits = |part: u32| random::bits(place, draw, part);
        let two_bits = (1 << (bits(0) % 24)) | (1 << (bits(1) % 24));
        let fraction =
            [bits(2), bits(2) << (bits(1) % 24), two_bits, !two_bits, 0, u32::MAX][bits(3) as usize % 6];
        let power = powers.start + (bits(4) % powers.len() as u32) as i32;
        let size = f32::from_bits(((power + 127) as u32) << 23 | fraction & 0x7f_ffff);
        if bits(5) % 2 == 0 { size } else { -size }
    };
    let draw = |draw: u32| {
        let spread = [1, 14, 60][draw as usize % 3];
        let [a, b] = [0, 1].map(|place| value(draw, place, -spread..spread));
        let [c, d] = [value(draw, 2, -24..-1).abs(), value(draw, 3, 0..24).abs()];
        // Halving keeps the digits, and brings the product into its range.
        let d = (0..).map(|halvings| d / 2f32.powi(halvings)).find(|d| c * d < 0.75).unwrap();
        if draw.is_multiple_of(101) { [0.0, b, c, 0.0] } else { [a, b, c, d] }
    };
    (0..400_000).map(draw).collect()
}

#[test]
fn the_integer_arithmetic_rounds_as_the_cpu_does() {
    let (context, operands) = (support::context(), operands());
    let shape = [operands.len(), 4];
    let given = HostTensor::from_bytes(DType::F32, &shape, bytemuck::cast_slice(&operands).to_vec()).unwrap();
    let (given, results) = (context.upload(&given).unwrap(), context.zeros(DType::F32, &shape).unwrap());
    let mut planner = Planner::new(&context, DType::F32);
    let kernel = planner.kernel(Shader::new("exact", "sigma_schedule/exact_test.wgsl")).unwrap();
    planner.build().unwrap();
    let mut call = Call::new(&context);
    call.launch(&kernel, shape[0].div_ceil(64))
        .bind("operands", &given)
        .bind("results", &results)
        .add()
        .unwrap();
    context.submit(|encoder| call.record(encoder)).unwrap();
    let results: Vec<[u32; 4]> = bytemuck::pod_collect_to_vec(&context.download(&results).unwrap().bytes());
    for ([a, b, c, d], result) in operands.into_iter().zip(results) {
        let exact = [a * b, a + b, a / b, (-c).mul_add(d, 1.0)];
        assert_eq!(result, exact.map(f32::to_bits), "for {a:e}, {b:e}, {c:e}, {d:e}");
    }
}

#[test]
fn bad_input_states_what_is_allowed() {
    let context = support::context();
    for steps in [0, 1, MOST_STEPS + 1] {
        assert_error(SigmaSchedule::new(&context, &Config::new(steps)), &["from 2 to 16777216"]);
    }
    let small = support::with_binding_limit(&context, 4096);
    assert_error(SigmaSchedule::new(&small, &Config::new(1025)), &["`sigmas`", "4096 bytes"]);

    let schedule = SigmaSchedule::new(&context, &Config::new(50)).unwrap();
    let call = |steps, shift, lengths: [usize; 2]| {
        let [sigmas, timesteps] = &lengths.map(|length| context.zeros(DType::F32, &[length]).unwrap());
        let num_model_evals = &context.zeros(DType::I32, &[1])?;
        schedule.prepare(&Tensors { sigmas, timesteps, num_model_evals }, steps, shift)
    };
    for shift in [0.0, -3.0, 9.9e-5, 1.1e30, f64::NAN, f64::INFINITY] {
        assert_error(call(25, shift, [25, 24]), &["from 1e-4 to 1e30"]);
    }
    assert_error(call(1, 3.0, [25, 24]), &["from 2 to"]);
    assert_error(call(51, 3.0, [51, 50]), &["at most 50"]);
    assert_error(call(25, 3.0, [24, 23]), &["`sigmas`", "from 25"]);
    assert_error(call(25, 3.0, [25, 25]), &["`timesteps`", "[24]"]);
}
