//! `wgsparse run sparse-ffn` and `dense-ffn`.

use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{HostTensor, Result, with};
use wgsparse_ops::ffn::{Balance, DenseFfnConfig, Indices, SparseFfnConfig, check_indices};
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::{Failure, Source, Sources, top_k};

use super::{Dense, Sparse};
use crate::run::{Command, Described, Inputs, Job, Kind, Lookalike, Operation, Truth};
use crate::suites::tokens::{INDEX_NAMES, check_empty_block, read_tokens};

pub const COMMANDS: &[Command] = &[
    Command::of::<SparseFlags>(
        "sparse-ffn",
        &[
            X,
            GATE,
            UP,
            DOWN,
            ("indices?", "[..., k], each token's groups, in place of the selection"),
            ("bias?", "[F/G] in f32, added to the groups' scores"),
            DY,
        ],
        &[
            Y,
            ("indices", "[..., k], each token's groups"),
            ("load", "[F/G], the tokens that each group received"),
            ("bias_next?", "like bias, with a balance rate"),
            DX,
            D_GATE,
            D_UP,
            D_DOWN,
        ],
    ),
    Command::of::<DenseFlags>("dense-ffn", &[X, GATE, UP, DOWN, DY], &[Y, DX, D_GATE, D_UP, D_DOWN]),
];

const X: Described = ("x", "[..., D]");
const GATE: Described = ("w_gate", "[F, D]");
const UP: Described = ("w_up", "[F, D]");
const DOWN: Described = ("w_down", "[D, F]");
const DY: Described = ("dy?", "like y");
const Y: Described = ("y", "like x");
const DX: Described = ("dx?", "like x");
const D_GATE: Described = ("dw_gate?", "like w_gate");
const D_UP: Described = ("dw_up?", "like w_up");
const D_DOWN: Described = ("dw_down?", "like w_down");

/// The group-sparse SwiGLU block: x, w_gate, w_up, w_down and optional bias, indices, dy
#[derive(clap::Args)]
struct SparseFlags {
    /// The neurons in a group: any divisor of F
    #[arg(long, default_value_t = 32, value_name = "G")]
    group_size: usize,
    /// The groups that each token uses [default: 8, or the columns of `indices`]
    #[arg(long, value_name = "K")]
    active_groups: Option<usize>,
    /// The gate rows that score a group; at most G are used [default: 8]
    #[arg(long, value_name = "S")]
    samples_per_group: Option<usize>,
    /// Also write bias_next = bias + RATE * sign(mean load - load)
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    balance_rate: Option<f32>,
}

/// The same block with every neuron active: x, w_gate, w_up, w_down and optional dy
#[derive(clap::Args)]
struct DenseFlags {}

const BIASES: Lookalike = Lookalike::Unsupported(
    &["b_gate", "b_up", "b_down", "gate_bias", "up_bias", "down_bias"],
    "the block's products have no biases",
);
const INTERNAL: &[&str] = &["activations"];

/// The float inputs, `x` once more, and F.
fn read_floats(inputs: &dyn Inputs) -> Result<(Sources, Source, usize)> {
    let (x, w_gate) = (read_tokens(inputs)?, inputs.float("w_gate")?);
    check_empty_block(&x, w_gate.shape())?;
    let [f, _] = w_gate.dims("w_gate", "[F, D]")?;
    let sources = Sources::new()
        .with_source("x", x.clone())
        .with_source("w_gate", w_gate)
        .with_source("w_up", inputs.float("w_up")?)
        .with_source("w_down", inputs.float("w_down")?)
        .with_source("dy", inputs.optional("dy", Kind::Float)?);
    Ok((sources, x, f))
}

fn block_of(sources: &Sources) -> Result<Block> {
    let [x, w_gate, w_up, w_down] =
        ["x", "w_gate", "w_up", "w_down"].map(|name| sources.tensor(name).cloned());
    Ok(Block { x: x?, w_gate: w_gate?, w_up: w_up?, w_down: w_down? })
}

impl Operation for DenseFlags {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dy"), BIASES]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (sources, x, f) = read_floats(inputs)?;
        let config =
            with!(DenseFfnConfig::new(x.dtype(), x.rows(), x.cols(), f), backward = inputs.has("dy"));
        let job = Job::new::<Dense>(&config, sources, |_, sources| {
            reference::ffn::dense(&block_of(sources)?, sources.optional("dy"))
        });
        Ok(with!(job?, internal = INTERNAL))
    }
}

impl Operation for SparseFlags {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Gradient("dy"),
            Lookalike::Optional("bias", &["biases", "group_bias", "router_bias", "selection_bias"]),
            Lookalike::Optional("indices", INDEX_NAMES),
            BIASES,
        ]
    }

    fn idle_flag(&self, inputs: &dyn Inputs) -> Option<&'static str> {
        (self.samples_per_group.is_some() && inputs.has("indices")).then_some(
            "--samples-per-group has no effect with the input `indices`, which skips the selection",
        )
    }

    fn idle_input(&self, inputs: &dyn Inputs) -> Option<&'static str> {
        (inputs.has("bias") && inputs.has("indices") && self.balance_rate.is_none())
            .then_some("`bias` is not used, since `indices` is given")
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["bias"]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (sources, x, f) = read_floats(inputs)?;
        let (bias, given) = (inputs.optional("bias", Kind::F32)?, inputs.optional("indices", Kind::Index)?);
        let defaults = SparseFfnConfig::new(x.dtype(), x.rows(), x.cols(), f);
        let k = self.active_groups.or(given.as_ref().map(Source::cols)).unwrap_or(defaults.active_groups);
        let given = match given {
            // Routers usually work on flattened tokens.
            Some(given) if given.shape() == [x.rows(), k] => Some(given.view_as(&with_cols(x.shape(), k))?),
            given => given,
        };
        let samples_per_group = self.samples_per_group.unwrap_or(defaults.samples_per_group);
        let config = with!(
            defaults,
            group_size = self.group_size,
            active_groups = k,
            samples_per_group,
            backward = inputs.has("dy")
        );
        let rate = self.balance_rate;
        let sources = sources
            .with_source("bias", bias)
            .with_number(Indices::GIVEN, f64::from(given.is_some()))
            .with_source("indices", given)
            .with_number(Balance::RATE, rate.map(f64::from));
        let job = Job::with_truth::<Sparse>(&config, sources, move |config, sources, chosen| {
            sparse_truth(config, sources, chosen, rate)
        })?;
        job.entries("indices").iter().try_for_each(|indices| check_indices(indices, k, config.groups()))?;
        Ok(with!(job, internal = INTERNAL))
    }
}

fn sparse_truth(
    config: &SparseFfnConfig,
    sources: &Sources,
    chosen: Option<&[i32]>,
    rate: Option<f32>,
) -> Result<Truth, Failure> {
    let (block, bias, k) = (block_of(sources)?, sources.optional("bias"), config.active_groups);
    let scorer = || reference::ffn::scorer(config, &block, bias);
    let indices = match (sources.optional("indices"), chosen) {
        (Some(given), _) => given.to_i32(),
        (_, Some(chosen)) => top_k::verify(chosen, k, config.groups(), scorer()).map(|()| chosen.to_vec())?,
        _ => top_k::choose(block.x.rows(), k, scorer()),
    };
    let mut expected = reference::ffn::sparse(config, &block, &indices, sources.optional("dy"))?;
    expected.extend(reference::ffn::balancing(config, &indices, bias, rate));
    Ok(Truth {
        expected,
        exact: vec![("indices", HostTensor::from_i32(&with_cols(block.x.shape(), k), &indices)?)],
    })
}
