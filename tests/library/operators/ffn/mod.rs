mod ranges;

use proptest::prelude::*;
use std::cell::Cell;
use wgsparse::ffn::*;
use wgsparse::reference::{Allocator, Expected, Placed, Sources, WithGradients};
use wgsparse::{Context, DType, HostTensor, HostWeights, Op, Result, Tensor, Tier, WeightTensor};
use wgsparse_gpu::with;
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::top_k;

use crate::support::{self, Outcome, assert_error, guarded, hopper, random, unguarded};

type Both = WithGradients<SparseFfnKernels>;

const RATE: f32 = 0.25;

fn training(dtype: DType, [tokens, d]: [usize; 2], [groups, group_size, k]: [usize; 3]) -> SparseFfnConfig {
    let config = SparseFfnConfig::new(dtype, tokens, d, groups * group_size);
    with!(config, group_size, active_groups = k, backward = true)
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

    fn sources(&self) -> Sources {
        let sources = self
            .block
            .sources(Some(&self.dy))
            .with("bias", self.bias.as_ref())
            .with("indices", self.given.as_ref());
        sources
            .with_number(Indices::GIVEN, f64::from(self.given.is_some()))
            .with_number(Balance::RATE, f64::from(RATE))
    }

    fn guarded(&self, context: &Context) -> Outcome {
        guarded::<Both>(context, &self.config, &self.sources())
    }

    fn unguarded(&self, context: &Context) -> Outcome {
        unguarded::<Both>(context, &self.config, &self.sources())
    }

    fn expected(&self, indices: &[i32]) -> Vec<Expected> {
        let floats = reference::ffn::sparse(&self.config, &self.block, indices, Some(&self.dy)).unwrap();
        [floats, reference::ffn::balancing(&self.config, indices, self.bias.as_ref(), Some(RATE))].concat()
    }

    fn verify(&self, outcome: Outcome) -> Outcome {
        let indices = outcome.host("indices").to_i32();
        let scorer = reference::ffn::scorer(&self.config, &self.block, self.bias.as_ref());
        top_k::verify(&indices, self.config.active_groups, self.config.groups(), scorer).unwrap();
        let expected = self.expected(&indices);
        // The others are the indices and the activations.
        assert_eq!(outcome.placed.outputs().count(), expected.len() + 2);
        outcome.matching(&expected)
    }

    fn check(&self, context: &Context) -> Outcome {
        let (outcome, ffn) =
            (self.verify(self.guarded(context)), SparseFfn::new(context, &self.config).unwrap());
        assert_eq!(outcome["activations"].shape(), ffn.activations_shape(self.config.max_tokens));
        outcome
    }

    fn check_dense(&self, context: &Context) {
        let SparseFfnConfig { dtype, max_tokens, d, f, .. } = self.config;
        // Planned for more tokens than the call has.
        let config = with!(DenseFfnConfig::new(dtype, max_tokens + 9, d, f), backward = true);
        let outcome =
            guarded::<WithGradients<DenseFfnKernels>>(context, &config, &self.block.sources(Some(&self.dy)));
        assert_eq!(
            outcome["activations"].shape(),
            DenseFfn::new(context, &config).unwrap().activations_shape(max_tokens)
        );
        outcome.matching(&reference::ffn::dense(&self.block, Some(&self.dy)).unwrap());
    }
}

proptest! {
    #![proptest_config(support::seeded(8))]

    #[test]
    fn ragged_blocks_match(
        sizes in [1..90usize, 1..50usize],
        (groups, group_size) in (3..12usize, prop::sample::select(&[1usize, 5, 8, 19, 40][..])),
    ) {
        // Each tier keeps one type and k, so that the cases share their pipelines.
        let [best, portable] = support::contexts();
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
        inputs.check(&support::context());
        inputs.check_dense(&support::context());
    }
}

#[test]
fn all_tokens_in_the_same_groups_give_the_same_bits_twice() {
    // 1,100 rows make several splits of a weight's gradient, and several blocks of the sort.
    let inputs =
        Inputs::new(training(DType::F16, [1100, 9], [5, 8, 3])).biased(&[0.0, 50.0, 0.0, 90.0, 70.0]);
    let context = support::context();
    let [first, second] = [(); 2].map(|()| {
        let outcome = inputs.check(&context);
        assert_eq!(outcome.host("indices").to_i32(), [3, 4, 1].repeat(1100));
        outcome.bits()
    });
    assert_eq!(first, second);
}

/// The rules take these loops only at sizes that are too large to emulate, so they are forced on the routed `products`.
fn check_in_loop(config: SparseFfnConfig, main_loop: &str, products: usize) {
    let mut context = support::quad_layout_context();
    let routed = ["routed gate and up n", "routed down n", "routed input gradient"];
    for decision in SparseFfn::inspect(&context, &config).unwrap().decisions {
        let choice = decision.candidates.iter().find(|choice| choice.ends_with(main_loop));
        if let Some(choice) = choice.filter(|_| routed.iter().any(|name| decision.class.starts_with(name))) {
            context = context.with_choice(&decision.class, choice);
        }
    }
    let plan = SparseFfn::inspect(&context, &config).unwrap();
    assert!(plan.to_string().matches(main_loop).count() >= products, "{plan}");
    Inputs::new(config).check(&context);
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_gate_and_up_may_load_the_left_operand_directly() {
    for config in [training(DType::Bf16, [800, 139], [3, 19, 2]), training(DType::F16, [520, 40], [2, 32, 2])]
    {
        check_in_loop(config, "direct left", 1);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_narrow_groups_may_take_the_stationary_loop() {
    for (dtype, sizes, groups) in [(DType::Bf16, [300, 75], [3, 19, 2]), (DType::F16, [21, 530], [3, 40, 2])]
    {
        check_in_loop(training(dtype, sizes, groups), "stationary", 2);
    }
}

#[test]
fn tokens_run_in_chunks_and_tensors_span_bindings() {
    let context = support::with_binding_limit(&support::context(), 8192);
    let inputs = Inputs::new(training(DType::F16, [150, 40], [14, 8, 3]));
    assert!(inputs.verify(inputs.unguarded(&context)).spans(&["y", "dx", "dw_gate", "dw_up"]));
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
    let base = support::context();
    let plan = SparseFfn::inspect(&base, &inputs.config).unwrap();
    let method = plan.decisions.iter().find(|decision| decision.class.starts_with("top-k")).unwrap();
    assert_eq!(method.candidates.len(), 2);
    for candidate in &method.candidates {
        let context = base.with_choice(&method.class, candidate);
        assert_eq!(inputs.unguarded(&context).host("indices").to_i32(), [1, 3, 0, 1, 3, 0], "{candidate}");
    }
}

#[test]
fn many_groups_and_many_samples() {
    let context = support::context();
    Inputs::new(training(DType::F16, [20, 8], [600, 8, 3])).check(&context);
    let config = with!(training(DType::F16, [20, 8], [5, 24, 3]), samples_per_group = 20);
    Inputs::new(config).check(&context);
}

#[test]
fn any_k_of_many_groups_is_merged_in_order() {
    let context = support::context();
    for (groups, k) in [(1025, 17), (2049, 300), (1500, 1500)] {
        // With no width, every score is its bias. Few values make many ties.
        let score = |group| {
            [f32::NAN, f32::NEG_INFINITY, -0.0, 0.0].get(group % 97).copied().unwrap_or((group % 97) as f32)
        };
        let bias: Vec<f32> =
            (0..groups).map(|group| score(wgsparse_gpu::host::random::mix(group) as usize)).collect();
        let inputs = Inputs::new(training(DType::F16, [2, 0], [groups as usize, 1, k])).biased(&bias);
        let scores: Vec<f64> = bias.iter().map(|&score| score.into()).collect();
        assert_eq!(
            inputs.guarded(&context).host("indices").to_i32(),
            top_k::choose(2, k, |_| scores.clone())
        );
        let plan = SparseFfn::inspect(&context, &inputs.config).unwrap();
        assert!(plan.to_string().contains("by merging"), "{plan}");
    }
    // Here each token has its own scores, of two parts.
    let config = with!(training(DType::F16, [3, 8], [1030, 16, 20]), samples_per_group = 16);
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
    for context in support::contexts() {
        let outcome = inputs.unguarded(&context);
        assert_eq!((outcome.floats("y"), outcome.floats("dx")), (vec![1024.0; 3], vec![2048.0; 3]));
    }
}

#[test]
fn tokens_may_have_any_leading_dimensions() {
    for leading in [&[2, 3][..], &[1, 2, 1, 3], &[]] {
        let mut inputs = Inputs::new(training(DType::F16, [leading.iter().product(), 9], [4, 8, 3]));
        let shape = [leading, &[9]].concat();
        (inputs.block.x, inputs.dy) = (inputs.block.x.reshaped(&shape), inputs.dy.reshaped(&shape));
        assert_eq!(inputs.check(&support::context())["y"].shape(), shape);
        inputs.check_dense(&support::context());
    }
}

/// Puts every output in a range of one buffer, but for those that the backward call reads.
struct Arena {
    context: Context,
    buffer: Tensor,
    used: Cell<u64>,
    apart: [Vec<usize>; 2],
}

impl Allocator for Arena {
    fn input(&self, source: &HostTensor) -> Result<Tensor> {
        self.context.upload(source)
    }

    fn weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor> {
        self.context.upload_weights(source, dtype)
    }

    fn output(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        if self.apart.iter().any(|apart| apart == shape) {
            return self.context.zeros(dtype, shape);
        }
        self.used.update(|used| used + 4096);
        let pitch = Tensor::least_row_pitch(dtype, shape[shape.len() - 1]);
        self.context.wrap(self.buffer.locate(0).0, self.used.get(), pitch, dtype, shape)
    }
}

#[test]
fn the_outputs_of_a_call_may_share_a_buffer() {
    let (context, inputs) = (support::context(), Inputs::new(training(DType::F16, [5, 9], [4, 8, 3])));
    let apart = [vec![5, 3], SparseFfn::new(&context, &inputs.config).unwrap().activations_shape(5).into()];
    let (ffn, buffer) =
        (Op::<Both>::new(&context, &inputs.config).unwrap(), context.zeros(DType::F32, &[1 << 14]).unwrap());
    let arena = Arena { context, buffer, used: Cell::new(0), apart };
    inputs.verify(Outcome::new(&arena, &ffn, &inputs.sources()));
    assert_eq!(arena.used.get(), 7 * 4096);
}

#[test]
fn garbage_indices_are_clamped() {
    let inputs =
        Inputs::new(training(DType::F16, [2, 24], [4, 8, 3])).choosing(&[i32::MAX, -7, 2, 1, 4, i32::MIN]);
    let context = support::context();
    inputs.guarded(&context).matching(&inputs.expected(&[3, 0, 2, 1, 3, 0]));
    inputs.choosing(&[9; 6]).guarded(&context);
}

#[test]
fn scratch_stays_under_a_gigabyte_for_ten_times_the_workload() {
    let context = hopper();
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
    let context = support::context();
    let Inputs { block, .. } = Inputs::new(training(DType::F32, [2, 4], [1, 8, 1]));
    let config = DenseFfnConfig::new(DType::F32, 2, 4, 8);
    let specs = with!(config.clone(), backward = true).tensors(block.x.shape());
    let (placed, ffn) = (
        Placed::new(&context, &specs, &block.sources(None)).unwrap(),
        DenseFfn::new(&context, &config).unwrap(),
    );
    assert_error(placed.prepare(&ffn), &["`activations`", "no use"]);
    let [x, gate, activations] = ["x", "w_gate", "activations"].map(|name| &placed[name]);
    let weights = Weights { gate, up: gate, down: gate };
    let gradients = DenseFfnGradients { x, weights, activations, dy: x, dx: x, dw: weights };
    assert_error(ffn.prepare_backward(&gradients), &["`backward` is true"]);
}

#[test]
fn bad_configurations_and_indices_are_named() {
    let inspect = |config| SparseFfn::inspect(&support::context(), &config);
    let good = training(DType::F32, [4, 8], [4, 8, 2]);
    assert_error(inspect(with!(good.clone(), group_size = 5)), &["5", "does not divide", "32"]);
    assert_error(inspect(with!(good.clone(), active_groups = 5)), &["5 active", "4 groups"]);
    assert_error(inspect(with!(good, samples_per_group = 0)), &["samples per group"]);
    assert_error(check_indices(&[0, 1, 2, 2], 2, 4), &["`indices`", "[1, 1]", "repeats"]);
    assert_error(check_indices(&[0, 4], 2, 4), &["[0, 1] is 4", "out of range"]);
}
