use proptest::prelude::*;

use super::*;
use wgsparse_bench::resident::ffn::Routing;
use wgsparse_bench::resident::{Memory, Placed, ffn as resident};
use wgsparse_gpu::{Context, DType, HostTensor, Tensor, Tier};
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::{Expected, top_k};
use wgsparse_testing as testing;
use wgsparse_testing::{Guards, assert_error, assert_matches, random};

const RATE: f32 = 0.25;

fn training(dtype: DType, [tokens, d]: [usize; 2], [groups, group_size, k]: [usize; 3]) -> SparseFfnConfig {
    let config = SparseFfnConfig::new(dtype, tokens, d, groups * group_size);
    SparseFfnConfig { group_size, active_groups: k, backward: true, ..config }
}

/// The tensors of a forward and a backward call.
struct Inputs {
    config: SparseFfnConfig,
    block: Block,
    dy: HostTensor,
    bias: Option<HostTensor>,
    given: Option<HostTensor>,
}

impl Inputs {
    fn new(config: SparseFfnConfig) -> Self {
        let SparseFfnConfig { dtype, max_tokens, d, f, .. } = config;
        let block = Block::random(dtype, [&[max_tokens, d], &[f, d], &[d, f]], [1, 2, 3, 4]).unwrap();
        Self { block, dy: random(dtype, &[max_tokens, d], 5), bias: None, given: None, config }
    }

    fn biased(self, bias: &[f32]) -> Self {
        Self { bias: Some(HostTensor::from_f32(DType::F32, &[bias.len()], bias).unwrap()), ..self }
    }

    fn choosing(self, indices: &[i32]) -> Self {
        let shape = [self.config.max_tokens, self.config.active_groups];
        Self { given: Some(HostTensor::from_i32(&shape, indices).unwrap()), ..self }
    }

    /// Gives the indices, and the other outputs in the order of `expected`.
    fn run(&self, context: &Context, memory: &mut impl Memory) -> (Vec<i32>, Vec<Tensor>) {
        let Self { config, block, dy, bias, given } = self;
        let ffn = SparseFfn::new(context, config).unwrap();
        let routing = Routing { bias: bias.clone(), given: given.clone(), balance_rate: Some(RATE) };
        let placed = routing.place(memory, Placed::default(), config, block, Some(dy)).unwrap();
        assert_eq!(placed["activations"].shape(), ffn.activations_shape(config.max_tokens));
        context.submit(|encoder| routing.call(&ffn, &placed)?.record(encoder)).unwrap();
        let indices = context.download(&placed["indices"]).unwrap().to_i32();
        (indices, resident::outputs(&placed).into_iter().map(|(_, tensor)| tensor.clone()).collect())
    }

    fn expected(&self, indices: &[i32]) -> Vec<Expected> {
        let floats = reference::ffn::sparse(&self.config, &self.block, indices, Some(&self.dy)).unwrap();
        [floats, reference::ffn::balancing(&self.config, indices, self.bias.as_ref(), Some(RATE))].concat()
    }

    fn check_in(&self, context: &Context, memory: &mut impl Memory) -> (Vec<i32>, Vec<Tensor>) {
        let (indices, outputs) = self.run(context, memory);
        if self.given.is_none() {
            let scorer = reference::ffn::scorer(&self.config, &self.block, self.bias.as_ref());
            top_k::verify(&indices, self.config.active_groups, self.config.groups(), scorer).unwrap();
        }
        let expected = self.expected(&indices);
        assert_eq!(outputs.len(), expected.len());
        outputs
            .iter()
            .zip(&expected)
            .for_each(|(output, expected)| assert_matches(context, output, expected));
        (indices, outputs)
    }

    fn check(&self, context: &Context) -> (Vec<i32>, Vec<Tensor>) {
        let mut guards = Guards::new(context);
        let results = self.check_in(context, &mut guards);
        guards.assert_intact();
        results
    }

    fn check_dense(&self, context: &Context) {
        let SparseFfnConfig { dtype, max_tokens, d, f, .. } = self.config;
        // Planned for more tokens than the call has.
        let config = DenseFfnConfig { backward: true, ..DenseFfnConfig::new(dtype, max_tokens + 9, d, f) };
        let ffn = DenseFfn::new(context, &config).unwrap();
        let mut guards = Guards::new(context);
        let specs = resident::dense_specs(&config, &self.block.x);
        let placed =
            Placed::new(&mut guards, specs, &resident::sources(&self.block, Some(&self.dy))).unwrap();
        assert_eq!(placed["activations"].shape(), ffn.activations_shape(max_tokens));
        context.submit(|encoder| resident::dense_call(&ffn, &placed)?.record(encoder)).unwrap();
        let expected = reference::ffn::dense(&self.block, Some(&self.dy)).unwrap();
        for ((_, output), expected) in resident::outputs(&placed).into_iter().zip(&expected) {
            assert_matches(context, output, expected);
        }
        guards.assert_intact();
    }
}

proptest! {
    #![proptest_config(testing::seeded(8))]

    #[test]
    fn ragged_blocks_match(
        sizes in [1..90usize, 1..50usize],
        (groups, group_size) in (3..12usize, prop::sample::select(&[1usize, 5, 8, 19, 40][..])),
    ) {
        // Each tier keeps one type and k, so that the cases share their pipelines.
        let [best, portable] = testing::contexts();
        for (context, dtype) in [(best, DType::F16), (portable, DType::F32)] {
            let bias: Vec<f32> = (0..groups).map(|group| group as f32 / 16.0).collect();
            let inputs = Inputs::new(training(dtype, sizes, [groups, group_size, 3])).biased(&bias);
            inputs.check(&context);
            inputs.check_dense(&context);
        }
    }
}

#[test]
fn any_size_may_be_zero() {
    for (sizes, groups) in
        [([0, 8], [4, 8, 3]), ([5, 0], [4, 8, 3]), ([5, 8], [4, 8, 0]), ([5, 8], [0, 8, 0])]
    {
        let inputs = Inputs::new(training(DType::F16, sizes, groups));
        inputs.check(&testing::context());
        inputs.check_dense(&testing::context());
    }
}

#[test]
fn all_tokens_in_the_same_groups_give_the_same_bits_twice() {
    // 1,100 rows make several slices of a weight's gradient, and several blocks of the sort.
    let inputs =
        Inputs::new(training(DType::F16, [1100, 9], [5, 8, 3])).biased(&[0.0, 50.0, 0.0, 90.0, 70.0]);
    let context = testing::context();
    let [first, second] = [(); 2].map(|()| {
        let (indices, outputs) = inputs.check(&context);
        assert_eq!(indices, [3, 4, 1].repeat(1100));
        outputs
            .iter()
            .map(|output| context.download(output).unwrap().bytes().into_owned())
            .collect::<Vec<_>>()
    });
    assert_eq!(first, second);
}

mod quad_layout {
    use super::*;

    #[test]
    fn many_rows_of_narrow_groups_take_the_narrow_loop() {
        let context = testing::quad_layout_context();
        for config in
            [training(DType::Bf16, [800, 139], [3, 19, 2]), training(DType::F16, [520, 40], [2, 32, 2])]
        {
            let plan = SparseFfn::inspect(&context, &config).unwrap();
            assert!(plan.to_string().contains("subgroups narrow"), "{plan}");
            Inputs::new(config).check(&context);
        }
    }

    #[test]
    fn narrow_groups_take_the_shallow_loop() {
        let context = testing::quad_layout_context();
        for (dtype, sizes, groups) in
            [(DType::Bf16, [300, 75], [3, 19, 2]), (DType::F16, [21, 530], [3, 40, 2])]
        {
            let config = training(dtype, sizes, groups);
            let plan = SparseFfn::inspect(&context, &config).unwrap();
            assert_eq!(plan.to_string().matches("shallow").count(), 2, "{plan}");
            Inputs::new(config).check(&context);
        }
    }
}

#[test]
fn tokens_run_in_chunks_and_tensors_span_bindings() {
    let context = testing::with_binding_limit(&testing::context(), 8192);
    let inputs = Inputs::new(training(DType::F16, [150, 40], [14, 8, 3]));
    let (_, outputs) = inputs.check_in(&context, &mut &context);
    assert!(outputs[..4].iter().all(|output| output.bindings().len() > 1));
}

#[test]
fn ties_go_to_the_lower_group_and_nan_ranks_last() {
    // With no width, every score is its bias.
    let inputs = Inputs::new(training(DType::F16, [2, 0], [6, 8, 3])).biased(&[
        f32::NAN,
        -1.0,
        f32::NAN,
        -1.0,
        f32::NAN,
        f32::NAN,
    ]);
    let base = testing::context();
    let plan = SparseFfn::inspect(&base, &inputs.config).unwrap();
    let method = plan.decisions.iter().find(|decision| decision.class.starts_with("top-k")).unwrap();
    assert_eq!(method.candidates.len(), 2);
    for candidate in &method.candidates {
        let context = base.with_choice(&method.class, candidate);
        assert_eq!(inputs.run(&context, &mut &context).0, [1, 3, 0, 1, 3, 0], "{candidate}");
    }
}

#[test]
fn many_groups_and_many_samples() {
    let context = testing::context();
    Inputs::new(training(DType::F16, [20, 8], [600, 8, 3])).check(&context);
    let config = SparseFfnConfig { samples_per_group: 20, ..training(DType::F16, [20, 8], [5, 24, 3]) };
    Inputs::new(config).check(&context);
}

#[test]
fn any_k_of_many_groups_is_merged_in_order() {
    let context = testing::context();
    for (groups, k) in [(1025, 17), (2049, 300), (1500, 1500)] {
        // With no width, every score is its bias. Few values make many ties.
        let score = |group| {
            [f32::NAN, f32::NEG_INFINITY, -0.0, 0.0].get(group % 97).copied().unwrap_or((group % 97) as f32)
        };
        let bias: Vec<f32> =
            (0..groups).map(|group| score(wgsparse_gpu::host::random::mix(group) as usize)).collect();
        let inputs = Inputs::new(training(DType::F16, [2, 0], [groups as usize, 1, k])).biased(&bias);
        let mut guards = Guards::new(&context);
        let scores: Vec<f64> = bias.iter().map(|&score| score.into()).collect();
        assert_eq!(inputs.run(&context, &mut guards).0, top_k::choose(2, k, |_| scores.clone()));
        guards.assert_intact();
        let plan = SparseFfn::inspect(&context, &inputs.config).unwrap();
        assert!(plan.to_string().contains("by merging"), "{plan}");
    }
    // Here each token has its own scores, of two parts.
    let config = SparseFfnConfig { samples_per_group: 16, ..training(DType::F16, [3, 8], [1030, 16, 20]) };
    Inputs::new(config).check(&context);
}

#[test]
fn f16_terms_may_pass_its_range_before_they_are_added() {
    // Each neuron's hidden value is 1024. Their terms are 102,400 and -101,376 in y, and twice that in dx.
    let filled = |shape: &[usize], values: &[f32]| HostTensor::from_f32(DType::F16, shape, values).unwrap();
    let (ones, up) = (filled(&[3, 1], &[1.0; 3]), filled(&[2, 1], &[32.0; 2]));
    let block =
        Block { x: ones.clone(), w_gate: up.clone(), w_up: up, w_down: filled(&[1, 2], &[100.0, -99.0]) };
    let inputs = Inputs { block, dy: ones, ..Inputs::new(training(DType::F16, [3, 1], [2, 1, 2])) };
    for context in testing::contexts() {
        let (_, outputs) = inputs.run(&context, &mut &context);
        let [y, dx] = [0, 1].map(|place| context.download(&outputs[place]).unwrap().to_f32());
        assert_eq!((y, dx), (vec![1024.0; 3], vec![2048.0; 3]));
    }
}

#[test]
fn tokens_may_have_any_leading_dimensions() {
    for leading in [&[2, 3][..], &[1, 2, 1, 3], &[]] {
        let mut inputs = Inputs::new(training(DType::F16, [leading.iter().product(), 9], [4, 8, 3]));
        let shape = [leading, &[9]].concat();
        (inputs.block.x, inputs.dy) = (inputs.block.x.reshaped(&shape), inputs.dy.reshaped(&shape));
        assert_eq!(inputs.check(&testing::context()).1[0].shape(), shape);
        inputs.check_dense(&testing::context());
    }
}

/// Puts every output in a range of one buffer.
struct Arena {
    context: Context,
    buffer: Tensor,
    used: u64,
}

impl Memory for Arena {
    fn input(&mut self, _: &str, source: &HostTensor) -> wgsparse_gpu::Result<Tensor> {
        self.context.upload(source)
    }

    fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> wgsparse_gpu::Result<Tensor> {
        // The backward call reads these two.
        if ["indices", "activations"].contains(&name) {
            return self.context.zeros(dtype, shape);
        }
        self.used += 4096;
        let pitch = Tensor::least_row_pitch(dtype, shape[shape.len() - 1]);
        self.context.wrap(self.buffer.locate(0).0, self.used, pitch, dtype, shape)
    }
}

#[test]
fn the_outputs_of_a_call_may_share_a_buffer() {
    let context = testing::context();
    let mut arena =
        Arena { buffer: context.zeros(DType::F32, &[1 << 14]).unwrap(), context: context.clone(), used: 0 };
    Inputs::new(training(DType::F16, [5, 9], [4, 8, 3])).check_in(&context, &mut arena);
}

#[test]
fn garbage_indices_are_clamped() {
    let inputs =
        Inputs::new(training(DType::F16, [2, 24], [4, 8, 3])).choosing(&[i32::MAX, -7, 2, 1, 4, i32::MIN]);
    let context = testing::context();
    let mut guards = Guards::new(&context);
    let (_, outputs) = inputs.run(&context, &mut guards);
    for (output, expected) in outputs.iter().zip(inputs.expected(&[3, 0, 2, 1, 3, 0])) {
        assert_matches(&context, output, &expected);
    }
    inputs.choosing(&[9; 6]).run(&context, &mut guards);
    guards.assert_intact();
}

#[test]
fn scratch_stays_under_a_gigabyte_for_ten_times_the_workload() {
    let context = testing::hopper_planning_context();
    for tokens in [65_536, 655_360] {
        let plan = SparseFfn::inspect(&context, &training(DType::Bf16, [tokens, 512], [128, 32, 8])).unwrap();
        assert!(plan.scratch_bytes < 1_000_000_000, "{plan}");
        assert_eq!((plan.tier, plan.notes.len()), (Tier::Matrix, 0));
    }
    let slow = SparseFfn::inspect(&context, &training(DType::Bf16, [64, 512], [128, 12, 8])).unwrap();
    assert!(slow.notes.iter().any(|note| note.contains("group size 12")), "{slow}");
}

#[test]
fn activations_and_gradients_need_a_plan_for_them() {
    let context = testing::context();
    let Inputs { block, dy, .. } = Inputs::new(training(DType::F32, [2, 4], [1, 8, 1]));
    let config = DenseFfnConfig::new(DType::F32, 2, 4, 8);
    let specs = resident::dense_specs(&DenseFfnConfig { backward: true, ..config }, &block.x);
    let placed = Placed::new(&mut &context, specs, &resident::sources(&block, Some(&dy))).unwrap();
    let ffn = DenseFfn::new(&context, &config).unwrap();
    assert_error(resident::dense_call(&ffn, &placed), &["sets `backward`"]);
    let [x, gate, activations] = placed.named(["x", "w_gate", "activations"]);
    let weights = Weights { gate, up: gate, down: gate };
    let gradients = DenseFfnGradients { x, weights, activations, dy: x, dx: x, dw: weights };
    assert_error(ffn.prepare_backward(&gradients), &["sets `backward`"]);
}

#[test]
fn bad_configurations_and_indices_are_named() {
    let inspect = |config| SparseFfn::inspect(&testing::context(), &config);
    let good = training(DType::F32, [4, 8], [4, 8, 2]);
    assert_error(inspect(SparseFfnConfig { group_size: 5, ..good.clone() }), &["5", "does not divide", "32"]);
    assert_error(inspect(SparseFfnConfig { active_groups: 5, ..good.clone() }), &["5 active", "4 groups"]);
    assert_error(inspect(SparseFfnConfig { samples_per_group: 0, ..good }), &["samples per group"]);
    assert_error(check_indices(&[0, 1, 2, 2], 2, 4), &["`indices`", "[1, 1]", "repeats"]);
    assert_error(check_indices(&[0, 4], 2, 4), &["[0, 1] is 4", "out of range"]);
}
