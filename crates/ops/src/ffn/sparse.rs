//! The block in which each token uses a few groups of neurons.

use super::Weights;
use super::block::{Block, Gradients};
use super::selection::Selection;
use crate::operator;
use crate::parts::swiglu::Shape;
use wgsparse_gpu::{Call, DType, Error, Kernel, Plan, Planner, PreparedCall, Result, Shader, Tensor};

/// The scoring shader multiplies two sample numbers in 32 bits.
const MOST_SAMPLES: usize = 1 << 16;

/// The type and shapes of a [`SparseFfn`].
#[derive(Clone, Debug)]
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

    pub fn groups(&self) -> usize {
        self.f.checked_div(self.group_size).unwrap_or(0)
    }

    pub(super) fn shape(&self) -> Shape {
        let (groups, width, choices) = (self.groups(), self.group_size, self.active_groups);
        Shape { d: self.d, groups, width, choices, experts: false, training: self.backward }
    }

    pub fn samples(&self) -> usize {
        self.samples_per_group.min(self.group_size)
    }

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

/// The load-balancing step `bias_next = bias + rate·sign(mean load − load)`.
#[derive(Clone, Copy, Debug)]
pub struct Balance<'a> {
    /// How far the bias moves.
    pub rate: f32,
    /// The output, `[F/G]`, f32.
    pub bias_next: &'a Tensor,
}

impl Balance<'_> {
    pub fn check_rate(rate: f32) -> Result<()> {
        match rate.is_finite() {
            true => Ok(()),
            false => Err(Error::invalid(format!("the balance rate must be finite, not {rate}"))),
        }
    }
}

/// The tensors of a forward call.
#[derive(Clone, Copy, Debug)]
pub struct SparseFfnTensors<'a> {
    /// `[T, D]`. T may be several dimensions, or none; the other tensors then have the same, but for `activations`.
    pub x: &'a Tensor,
    /// The weights.
    pub weights: Weights<'a>,
    /// `[F/G]`, f32: added to the scores. It steers the selection only.
    pub bias: Option<&'a Tensor>,
    /// Each token's groups.
    pub indices: Indices<'a>,
    /// The output, `[T, D]`.
    pub y: &'a Tensor,
    /// An output, `[F/G]`, i32: the tokens that each group received.
    pub load: &'a Tensor,
    /// Asks for the next bias.
    pub balance: Option<Balance<'a>>,
    /// An output for the backward call, of [`SparseFfn::activations_shape`].
    pub activations: Option<&'a Tensor>,
}

/// The tensors of a backward call. The indices are held fixed.
#[derive(Clone, Copy, Debug)]
pub struct SparseFfnGradients<'a> {
    /// As in the forward call.
    pub x: &'a Tensor,
    /// As in the forward call.
    pub weights: Weights<'a>,
    /// What the forward call selected or was given.
    pub indices: &'a Tensor,
    /// What the forward call saved.
    pub activations: &'a Tensor,
    /// The gradient of `y`.
    pub dy: &'a Tensor,
    /// The output for `x`.
    pub dx: &'a Tensor,
    /// The outputs for the weights; zero for a group that no token chose.
    pub dw: Weights<'a>,
}

/// A planned group-sparse block.
pub struct SparseFfn {
    config: SparseFfnConfig,
    plan: Plan,
    selection: Selection,
    block: Block,
    balance: Kernel,
}

operator!(SparseFfn, SparseFfnConfig);

impl SparseFfn {
    fn design(planner: &mut Planner, config: &SparseFfnConfig) -> Result<Self> {
        config.validate()?;
        planner.placement("w_gate", config.dtype, &[config.f, config.d])?;
        let shape @ Shape { width, choices, .. } = config.shape();
        if width < 16 {
            planner.note(format!(
                "groups of {width} neurons fill only part of a tile, which is at least 16 wide"
            ));
        }
        let chunk_tokens = shape.chunk_tokens(planner, config.max_tokens, Selection::score_cols(config))?;
        Ok(Self {
            selection: Selection::plan(planner, config, chunk_tokens)?,
            block: Block::plan(planner, shape, config.max_tokens, chunk_tokens, choices > 0)?,
            balance: planner.kernel(Shader::new("balance", "ffn/balance.wgsl").dtype(DType::F32))?,
            config: config.clone(),
            plan: planner.plan(),
        })
    }

    /// The shape of `activations` for a call of `tokens` tokens. Its contents are not part of the API.
    pub fn activations_shape(&self, tokens: usize) -> [usize; 2] {
        [tokens, self.block.shape.activation_cols()]
    }

    /// Records the selection, the forward pass and the balancing step.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SparseFfnTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &SparseFfnTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records the backward pass.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        gradients: &SparseFfnGradients,
    ) -> Result<()> {
        self.call_backward(gradients)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, gradients: &SparseFfnGradients) -> Result<PreparedCall> {
        self.call_backward(gradients).map(PreparedCall::from)
    }

    pub fn call(&self, tensors: &SparseFfnTensors) -> Result<Call> {
        let &SparseFfnTensors { x, weights, bias, indices, y, load, balance, activations } = tensors;
        let (groups, k) = (self.config.groups(), self.config.active_groups);
        let (tokens, selects) = (x.rows(), matches!(indices, Indices::Select(_)));
        let (Indices::Select(indices) | Indices::Given(indices)) = indices;
        let mut specs = self.config.tensors(x.shape());
        specs.iter_mut().filter(|spec| spec.name == "indices").for_each(|spec| spec.is_output = selects);
        let bias_next = balance.map(|balance| balance.bias_next);
        let rest = [bias, Some(indices), Some(y), Some(load), bias_next, activations];
        let mut call = self.block.begin(&specs, x, weights, &rest)?;
        self.block.add_forward(
            &mut call,
            [x, y],
            weights,
            activations,
            Some([indices, load]),
            |call, chunk| {
                let mut chosen = chunk.indices.iter().filter(|_| selects);
                chosen.try_for_each(|indices| self.selection.add(call, &chunk.x, weights.gate, bias, indices))
            },
        )?;
        if let Some(Balance { rate, bias_next }) = balance {
            Balance::check_rate(rate)?;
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
        Ok(call)
    }

    pub fn call_backward(&self, gradients: &SparseFfnGradients) -> Result<Call> {
        let &SparseFfnGradients { x, weights, indices, activations, dy, dx, dw } = gradients;
        let gradients = Gradients { x, weights, indices: Some(indices), activations, dy, dx, dw };
        self.block.call_backward(&self.config.gradients(x.shape()), &gradients)
    }
}

/// Fails unless each row of `k` indices holds distinct groups; the error names the entry.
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
