//! `wgsparse run sparse-ffn` and `dense-ffn`.

use wgsparse_formats::files::Inputs;
use wgsparse_formats::say;
use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{Context, HostTensor, Result, with};
use wgsparse_ops::ffn::{Balance, DenseFfnConfig, Indices, SparseFfnConfig, check_indices};
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::top_k;

use super::{Dense, Sparse};
use crate::run::{Command, Job, Lookalike, Operation, Outputs};
use crate::suites::tokens::{INDEX_NAMES, check_empty_block, read_tokens};

pub const COMMANDS: &[Command] =
    &[Command::of::<SparseFlags>("sparse-ffn"), Command::of::<DenseFlags>("dense-ffn")];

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

/// The float inputs, and F.
fn read_floats(inputs: &Inputs) -> Result<(Block, Option<HostTensor>, usize)> {
    let (x, w_gate) = (read_tokens(inputs)?, inputs.float("w_gate")?);
    check_empty_block(&x, w_gate.shape())?;
    let [f, _] = w_gate.dims("w_gate", "[F, D]")?;
    let block = Block { x, w_gate, w_up: inputs.float("w_up")?, w_down: inputs.float("w_down")? };
    Ok((block, inputs.optional_float("dy")?, f))
}

impl Operation for DenseFlags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w_gate", "w_up", "w_down", "dy"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dy"), BIASES]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (block, dy, f) = read_floats(inputs)?;
        let config = with!(
            DenseFfnConfig::new(block.x.dtype(), block.x.rows(), block.x.cols(), f),
            backward = dy.is_some()
        );
        let job = with!(Job::<Dense>::new(&config, block.sources(dy.as_ref()))?, internal = INTERNAL);
        job.run(context, || Outputs::evaluate(&reference::ffn::dense(&block, dy.as_ref())?))
    }
}

impl Operation for SparseFlags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w_gate", "w_up", "w_down", "bias", "indices", "dy"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Gradient("dy"),
            Lookalike::Optional("bias", &["biases", "group_bias", "router_bias", "selection_bias"]),
            Lookalike::Optional("indices", INDEX_NAMES),
            BIASES,
        ]
    }

    fn idle_flag(&self, inputs: &Inputs) -> Option<&'static str> {
        (self.samples_per_group.is_some() && inputs.has("indices")).then_some(
            "--samples-per-group has no effect with the input `indices`, which skips the selection",
        )
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["bias"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (block, dy, f) = read_floats(inputs)?;
        let (bias, given) = (inputs.optional_f32("bias")?, inputs.optional_index("indices")?);
        if bias.is_some() && given.is_some() && self.balance_rate.is_none() {
            say!("note: `bias` is not used, since `indices` is given");
        }
        let tokens = block.x.rows();
        let defaults = SparseFfnConfig::new(block.x.dtype(), tokens, block.x.cols(), f);
        let k = self.active_groups.or(given.as_ref().map(HostTensor::cols)).unwrap_or(defaults.active_groups);
        let indices_shape = with_cols(block.x.shape(), k);
        // Routers usually work on flattened tokens.
        let given = given
            .map(|given| if given.shape() == [tokens, k] { given.reshaped(&indices_shape) } else { given });
        let samples_per_group = self.samples_per_group.unwrap_or(defaults.samples_per_group);
        let config = with!(
            defaults,
            group_size = self.group_size,
            active_groups = k,
            samples_per_group,
            backward = dy.is_some()
        );
        let sources = block
            .sources(dy.as_ref())
            .with("bias", bias.as_ref())
            .with("indices", given.as_ref())
            .with_number(Indices::GIVEN, f64::from(given.is_some()))
            .with_number(Balance::RATE, self.balance_rate.map(f64::from));
        let job = with!(Job::<Sparse>::new(&config, sources)?, internal = INTERNAL);
        given.iter().try_for_each(|indices| check_indices(&indices.to_i32(), k, config.groups()))?;

        let outputs = job.run(context, || {
            let select = || top_k::choose(tokens, k, reference::ffn::scorer(&config, &block, bias.as_ref()));
            let indices = given.as_ref().map_or_else(select, HostTensor::to_i32);
            let mut expected = reference::ffn::sparse(&config, &block, &indices, dy.as_ref())?;
            expected.extend(reference::ffn::balancing(&config, &indices, bias.as_ref(), self.balance_rate));
            Ok(Outputs::evaluate(&expected)?
                .with("indices", Some(HostTensor::from_i32(&indices_shape, &indices)?)))
        });
        Ok(outputs?.with("indices", given))
    }
}
