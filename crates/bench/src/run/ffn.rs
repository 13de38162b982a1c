//! `wgsparse run sparse-ffn` and `dense-ffn`.

use super::{Operation, Outputs, require_specs};
use crate::resident::ffn::Routing;
use crate::resident::{Placed, ffn as resident};
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{Context, HostTensor, Result, with};
use wgsparse_ops::ffn::{Balance, DenseFfn, DenseFfnConfig, SparseFfn, SparseFfnConfig, check_indices};
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::top_k;

#[derive(clap::Args)]
pub struct SparseFlags {
    /// The neurons in a group: any divisor of F
    #[arg(long, default_value_t = 32, value_name = "G")]
    group_size: usize,
    /// The groups that each token uses [default: 8, or the columns of `indices`]
    #[arg(long, value_name = "K")]
    active_groups: Option<usize>,
    /// The gate rows that score a group; at most G are used
    #[arg(long, default_value_t = 8, value_name = "S")]
    samples_per_group: usize,
    /// Also write bias_next = bias + RATE * sign(mean load - load)
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    balance_rate: Option<f32>,
}

#[derive(clap::Args)]
pub struct DenseFlags {}

/// The float inputs and `dy`, checked against the dense block that they describe.
fn read_floats(inputs: &Inputs) -> Result<(Block, Option<HostTensor>, DenseFfnConfig)> {
    let (block, dy) = (super::read_block(inputs)?, inputs.optional_float("dy")?);
    let (x, [f, _]) = (&block.x, block.w_gate.dims("w_gate", "[F, D]")?);
    let config = with!(DenseFfnConfig::new(x.dtype(), x.rows(), x.cols(), f), backward = dy.is_some());
    require_specs(&resident::dense_specs(&config, x), &resident::sources(&block, dy.as_ref()))?;
    Ok((block, dy, config))
}

impl Operation for DenseFlags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w_gate", "w_up", "w_down", "dy"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (block, dy, config) = read_floats(inputs)?;
        let Some(mut context) = context else {
            return Outputs::evaluate(&reference::ffn::dense(&block, dy.as_ref())?);
        };
        let ffn = DenseFfn::new(context, &config)?;
        let specs = resident::dense_specs(&config, &block.x);
        let placed = Placed::new(&mut context, specs, &resident::sources(&block, dy.as_ref()))?;
        context.submit(|encoder| resident::dense_call(&ffn, &placed)?.record(encoder))?;
        Outputs::download(context, ffn.plan(), &resident::outputs(&placed))
    }
}

impl Operation for SparseFlags {
    fn input_names(&self) -> &'static [&'static str] {
        &["x", "w_gate", "w_up", "w_down", "bias", "indices", "dy"]
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["bias"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (block, dy, _) = read_floats(inputs)?;
        let (bias, given) = (inputs.optional_f32("bias")?, inputs.optional_index("indices")?);
        let tokens = block.x.rows();
        let defaults = SparseFfnConfig::new(block.x.dtype(), tokens, block.x.cols(), block.w_gate.rows());
        let k = self.active_groups.or(given.as_ref().map(HostTensor::cols)).unwrap_or(defaults.active_groups);
        let indices_shape = with_cols(block.x.shape(), k);
        // Routers usually work on flattened tokens.
        let given = given
            .map(|given| if given.shape() == [tokens, k] { given.reshaped(&indices_shape) } else { given });
        let config = with!(
            defaults,
            group_size = self.group_size,
            active_groups = k,
            samples_per_group = self.samples_per_group,
            backward = dy.is_some()
        );
        config.validate()?;
        self.balance_rate.into_iter().try_for_each(Balance::check_rate)?;
        require_specs(
            &config.tensors(block.x.shape()),
            &[("bias", bias.as_ref()), ("indices", given.as_ref())],
        )?;
        given.iter().try_for_each(|indices| check_indices(&indices.to_i32(), k, config.groups()))?;

        let Some(mut context) = context else {
            let select = || top_k::choose(tokens, k, reference::ffn::scorer(&config, &block, bias.as_ref()));
            let indices = given.as_ref().map_or_else(select, HostTensor::to_i32);
            let mut expected = reference::ffn::sparse(&config, &block, &indices, dy.as_ref())?;
            expected.extend(reference::ffn::balancing(&config, &indices, bias.as_ref(), self.balance_rate));
            let mut outputs = Outputs::evaluate(&expected)?;
            outputs.tensors.push(("indices", HostTensor::from_i32(&indices_shape, &indices)?));
            return Ok(outputs);
        };
        let ffn = SparseFfn::new(context, &config)?;
        let routing = Routing { bias, given, balance_rate: self.balance_rate };
        let placed = routing.place(&mut context, Placed::default(), &config, &block, dy.as_ref())?;
        context.submit(|encoder| routing.call(&ffn, &placed)?.record(encoder))?;
        let outputs = [resident::outputs(&placed), vec![("indices", &placed["indices"])]].concat();
        Outputs::download(context, ffn.plan(), &outputs)
    }
}
