//! The block in which each token uses a few groups of neurons.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Error, Field, Kernel, Named, Op, Operator, Planner, Result, Shader, Tensor,
    TensorSpec, tensors,
};

use super::block::Block;
use super::selection::Selection;
use super::specs::Sizes;
use super::{DenseFfnGradients, Weights};
use crate::parts::swiglu::Shape;

/// The scoring shader multiplies two sample numbers in 32 bits.
const MOST_SAMPLES: usize = 1 << 16;

/// The type and shapes of a [`SparseFfn`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SparseFfnConfig {
    /// The type of the float tensors, except the bias.
    pub dtype: DType,
    /// The most tokens T of a call.
    pub max_tokens: usize,
    /// The width D of a token.
    pub d: usize,
    /// The number of neurons F.
    pub f: usize,
    /// The neurons G in a group: any divisor of F.
    pub group_size: usize,
    /// The groups k that each token uses.
    pub active_groups: usize,
    /// The gate rows S that score a group; at most G are used.
    pub samples_per_group: usize,
    /// Whether to plan the gradients too.
    pub backward: bool,
}

impl SparseFfnConfig {
    /// The forward pass alone, with 8 active groups of 32 neurons, each scored by 8 of them.
    pub fn new(dtype: DType, max_tokens: usize, d: usize, f: usize) -> Self {
        Self {
            dtype,
            max_tokens,
            d,
            f,
            group_size: 32,
            active_groups: 8,
            samples_per_group: 8,
            backward: false,
        }
    }

    /// The number of groups, F/G.
    pub fn groups(&self) -> usize {
        self.f.checked_div(self.group_size).unwrap_or(0)
    }

    /// The tensors of a forward call whose `x` has the leading dimensions of `x_shape`: `x`, `w_gate`, `w_up`,
    /// `w_down`, `bias`, `indices`, `y`, `load`, `bias_next` and, with `backward`, `activations`.
    ///
    /// A call may leave out `bias`, `bias_next` and `activations`, and may give `indices` as an input.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        SparseFfnTensors::specs(self.sizes(x_shape), true, true)
    }

    /// The tensors of the backward call, or none without `backward`: those of
    /// [`DenseFfnConfig::gradients`](super::DenseFfnConfig::gradients), and then `indices`.
    pub fn gradients(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        if self.backward { SparseFfnGradients::specs(self.sizes(x_shape)) } else { Vec::new() }
    }

    fn sizes<'a>(&self, x_shape: &'a [usize]) -> Sizes<'a> {
        Sizes { dtype: self.dtype, shape: self.shape(), x_shape }
    }

    pub(super) fn shape(&self) -> Shape {
        let (groups, width, choices) = (self.groups(), self.group_size, self.active_groups);
        Shape { d: self.d, groups, width, choices, experts: false, training: self.backward }
    }

    /// The gate rows that really score a group.
    #[doc(hidden)]
    pub fn samples(&self) -> usize {
        self.samples_per_group.min(self.group_size)
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        let Self { f, group_size, active_groups, .. } = *self;
        let problem = if group_size == 0 || !f.is_multiple_of(group_size) {
            format!("the group size {group_size} does not divide the {f} neurons")
        } else if active_groups > self.groups() {
            format!(
                "{active_groups} active groups are more than the {} groups of {group_size} neurons",
                self.groups()
            )
        } else if !(1..=MOST_SAMPLES).contains(&self.samples()) {
            format!("the samples per group must be 1 to {MOST_SAMPLES}, not {}", self.samples_per_group)
        } else {
            return Ok(());
        };
        Err(Error::InvalidArgument(problem))
    }
}

/// Each token's groups, `[T, k]`, i32.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// An output: the groups with the best scores, best first.
    Select(&'a Tensor),
    /// An input, distinct within a row. Values out of range are clamped.
    Given(&'a Tensor),
}

impl Indices<'_> {
    /// In a call by names, this number makes `indices` an input unless it is zero.
    pub const GIVEN: &'static str = "given_indices";

    fn are_given(named: &Named) -> bool {
        named.number(Self::GIVEN).is_some_and(|flag| flag != 0.0)
    }
}

impl<'a> Field<'a> for Indices<'a> {
    fn put(&self, name: &'static str, named: Named<'a>) -> Named<'a> {
        let (Self::Select(indices) | Self::Given(indices)) = *self;
        named.with(name, indices).with_number(Self::GIVEN, matches!(self, Self::Given(_)).into())
    }

    fn take(name: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        Ok(Field::take(name, named)?.map(if Self::are_given(named) { Self::Given } else { Self::Select }))
    }
}

/// The load-balancing step `bias_next = bias + rate·sign(mean load − load)`.
#[derive(Clone, Copy, Debug)]
pub struct Balance<'a> {
    /// How far the bias moves.
    pub rate: f32,
    /// The output, `[F/G]`, f32.
    pub bias_next: &'a Tensor,
}

impl Balance<'_> {
    /// In a call by names, the number that is the rate, and that asks for `bias_next`.
    pub const RATE: &'static str = "balance_rate";
    const BIAS_NEXT: &'static str = "bias_next";
}

impl<'a> Field<'a> for Balance<'a> {
    fn put(&self, _: &'static str, named: Named<'a>) -> Named<'a> {
        named.with_number(Self::RATE, self.rate.into()).with(Self::BIAS_NEXT, self.bias_next)
    }

    fn take(_: &'static str, named: &'a Named<'a>) -> Result<Option<Self>> {
        let Some(rate) = named.number(Self::RATE) else { return Ok(None) };
        Ok(Some(Self { rate: rate as f32, bias_next: Field::require(Self::BIAS_NEXT, named)? }))
    }
}

tensors! {
    /// The tensors of a forward call.
    pub struct SparseFfnTensors<'a>(sizes: Sizes, selects: bool, balances: bool) {
        /// `[T, D]`. T may be several dimensions, or none; the other tensors then have the same, but for `activations`.
        pub x: &'a Tensor = sizes.tokens(),
        /// The weights.
        pub weights: Weights<'a> = sizes.weights(),
        /// `[F/G]`, f32: added to the scores. It steers the selection only.
        pub bias: Option<&'a Tensor> = TensorSpec::input(DType::F32, &[sizes.shape.groups]).optional(),
        /// Each token's groups.
        pub indices: Indices<'a> = if selects { sizes.indices().as_output() } else { sizes.indices() },
        /// The output, `[T, D]`.
        pub y: &'a Tensor = x.as_output(),
        /// An output, `[F/G]`, i32: the tokens that each group received.
        pub load: &'a Tensor = TensorSpec::output(DType::I32, &bias.shape),
        /// Asks for the next bias.
        pub balance: Option<Balance<'a>> = balances.then(|| bias.as_output().named(Balance::BIAS_NEXT)),
        /// An output for the backward call, of [`SparseFfnKernels::activations_shape`].
        pub activations: Option<&'a Tensor> = sizes.saved(),
    }
}

tensors! {
    /// The tensors of a backward call. The indices are held fixed.
    pub struct SparseFfnGradients<'a>(sizes: Sizes) {
        /// As in the forward call.
        pub x: &'a Tensor = sizes.tokens(),
        /// As in the forward call.
        pub weights: Weights<'a> = sizes.weights(),
        /// What the forward call saved.
        pub activations: &'a Tensor = sizes.activations(),
        /// The gradient of `y`.
        pub dy: &'a Tensor = x.clone(),
        /// The output for `x`.
        pub dx: &'a Tensor = x.as_output(),
        /// The outputs for the weights; zero for a group that no token chose.
        pub dw: Weights<'a> = sizes.weight_gradients(),
        /// What the forward call selected or was given.
        pub indices: &'a Tensor = sizes.indices(),
    }
}

/// A planned group-sparse block.
pub type SparseFfn = Op<SparseFfnKernels>;

/// The kernels of a [`SparseFfn`].
pub struct SparseFfnKernels {
    selection: Selection,
    block: Block,
    balance: Kernel,
}

impl SparseFfnKernels {
    /// The shape of `activations` for a call of `tokens` tokens. Its contents are not part of the API.
    pub fn activations_shape(&self, tokens: usize) -> [usize; 2] {
        [tokens, self.block.activation_cols]
    }
}

impl Operator for SparseFfnKernels {
    const NAME: &'static str = "sparse-ffn";
    type Config = SparseFfnConfig;
    type Tensors<'a> = SparseFfnTensors<'a>;

    fn dtype(config: &SparseFfnConfig) -> DType {
        config.dtype
    }

    fn validate(config: &SparseFfnConfig) -> Result<()> {
        config.validate()
    }

    fn signature(config: &SparseFfnConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        let x = given.shape_up_to(SparseFfnTensors::NAMES.x, config.max_tokens)?;
        let rate = given.number(Balance::RATE).map(|rate| rate as f32);
        if let Some(rate) = rate.filter(|rate| !rate.is_finite()) {
            return Err(Error::invalid(format!("the balance rate must be finite, not {rate}")));
        }
        Ok(SparseFfnTensors::specs(config.sizes(x), !Indices::are_given(given), rate.is_some()))
    }

    fn plan(planner: &mut Planner, config: &SparseFfnConfig) -> Result<Self> {
        planner.placement("w_gate", config.dtype, &[config.f, config.d])?;
        let shape @ Shape { width, choices, .. } = config.shape();
        if width < 16 {
            planner.note(format!(
                "groups of {width} neurons fill only part of a tile, which is at least 16 wide"
            ));
        }
        let microbatch_tokens =
            shape.microbatch_tokens(planner, config.max_tokens, Selection::score_cols(config))?;
        Ok(Self {
            selection: Selection::plan(planner, config, microbatch_tokens)?,
            block: Block::plan(planner, shape, microbatch_tokens, choices > 0)?,
            balance: planner.kernel(Shader::new("balance", "ffn/balance.wgsl").dtype(DType::F32))?,
        })
    }

    fn dispatch(&self, config: &SparseFfnConfig, call: &mut Call, tensors: &SparseFfnTensors) -> Result<()> {
        let &SparseFfnTensors { x, weights, bias, indices, y, load, balance, activations } = tensors;
        let (groups, k) = (config.groups(), config.active_groups);
        let (tokens, selects) = (x.rows(), matches!(indices, Indices::Select(_)));
        let (Indices::Select(indices) | Indices::Given(indices)) = indices;

        self.block.add_forward(
            call,
            [x, y],
            weights,
            activations,
            Some([indices, load]),
            |call, microbatch| {
                let mut chosen = microbatch.indices.iter().filter(|_| selects);
                chosen.try_for_each(|indices| {
                    self.selection.add(call, &microbatch.x, weights.gate, bias, indices)
                })
            },
        )?;
        if let Some(Balance { rate, bias_next }) = balance {
            call.launch(&self.balance, groups.div_ceil(256))
                .bind("tally", load)
                .bind("bias", bias.unwrap_or(&self.selection.top_k.zero_bias))
                .bind("bias_next", bias_next)
                .param("groups", groups)
                .param("mean", tokens * k / groups.max(1))
                .param("has_fraction", !(tokens * k).is_multiple_of(groups))
                .param("rate", rate)
                .add()?;
        }
        Ok(())
    }
}

impl Differentiable for SparseFfnKernels {
    type Gradients<'a> = SparseFfnGradients<'a>;

    fn backward_signature(config: &SparseFfnConfig, given: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients(given.shape_up_to(SparseFfnGradients::NAMES.x, config.max_tokens)?))
    }

    fn dispatch_backward(
        &self,
        _: &SparseFfnConfig,
        call: &mut Call,
        gradients: &SparseFfnGradients,
    ) -> Result<()> {
        let &SparseFfnGradients { x, weights, indices, activations, dy, dx, dw } = gradients;
        self.block.add_backward(
            call,
            &DenseFfnGradients { x, weights, activations, dy, dx, dw },
            Some(indices),
        )
    }
}

/// Fails unless each row of `k` indices holds distinct groups; the error names the entry.
#[doc(hidden)]
pub fn check_indices(indices: &[i32], k: usize, groups: usize) -> Result<()> {
    let mut last_chooser = vec![usize::MAX; groups];
    for (place, &group) in indices.iter().enumerate() {
        let (token, slot) = (place / k, place % k);
        let problem = match usize::try_from(group).ok().and_then(|group| last_chooser.get_mut(group)) {
            None => format!("is out of range for {groups} groups"),
            Some(chooser) if *chooser == token => "repeats within its row".into(),
            Some(chooser) => {
                *chooser = token;
                continue;
            }
        };
        return Err(Error::tensor("indices", format!("entry [{token}, {slot}] is {group}, which {problem}")));
    }
    Ok(())
}
