//! The linear layer, at the shapes of a model's projections and of its head.

#[cfg(feature = "run")]
mod run;

use wgsparse_gpu::{
    Context, DType, Error, HostTensor, HostWeights, Plan, Result, Tensor, WeightFormat, WeightTensor,
    named_choices, with,
};
use wgsparse_ops::linear::{Config, Linear, LinearKernels, Residual};
use wgsparse_reference::linear::Inputs;
use wgsparse_reference::{Accuracy, Allocator, Placed};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Trial, Work};
use crate::suites::rotation::{TURNS_FACT, copies_for_a_round};
use crate::suites::values::{Role, VALUES, Values};

pub const SUITE: Suite = Suite {
    name: "linear",
    operators: &[],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Hot,
    variants: &["linear"],
    flags: &[
        ("n", "N, the width of the result"),
        ("k", "K, the width of the input"),
        super::WEIGHTS_FLAG,
        ("tokens", "The rows"),
        super::DTYPE_FLAG,
        ("adds", "What is added to the product: bias, residual or both"),
        ("y-dtype", "f32, for a result in f32 from 16-bit tokens"),
        (
            "rounds-weights",
            "true plans the layer as a whole model does, with decoded weights rounded to the type",
        ),
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

/// Smaller weights would need hundreds of copies, and are timed in the cache.
const LEAST_COPIED_BYTES: f64 = 1e6;
const ADDS: &str = "adds";
const OUTPUT: &str = "y-dtype";
/// With `true`, the layer is planned as a model plans it, so that `tune` finds the tiles that a model takes.
const ROUNDS: &str = "rounds-weights";

/// What is added to the product.
#[derive(Clone, Copy, PartialEq)]
enum Adds {
    Bias,
    Residual,
    Both,
}
named_choices!(Adds, "addend", { Bias => "bias", Residual => "residual", Both => "both" });

fn shaped(n: usize, k: usize) -> Vec<Dimension> {
    vec![Dimension::new("n", &[n]), Dimension::new("k", &[k])]
}

fn dimensions(preset: Preset) -> Vec<Dimension> {
    use WeightFormat::{Plain, Q4K, Q6K};
    let (shape, tokens, formats): (_, &[usize], &[_]) = match preset {
        Preset::Check => (shaped(139, 267), &[1, 3, 21, 70], &[Plain]),
        Preset::Quick => (shaped(512, 256), &[1, 8, 32], &[Plain, Q4K, Q6K]),
        Preset::Full => (shaped(4096, 2048), &[1, 8, 32, 512], &[Plain, Q4K, Q6K]),
    };
    let others = [
        Dimension::new("weights", formats),
        Dimension::new("tokens", tokens),
        Dimension::new("dtype", if preset == Preset::Check { &DType::FLOATS } else { &[DType::Bf16] }),
    ];
    shape.into_iter().chain(others).chain([ADDS, OUTPUT, ROUNDS, VALUES].map(Dimension::optional)).collect()
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    use WeightFormat::{Plain, Q4K, Q6K};
    let in_formats = |formats: &[WeightFormat], tokens: &[usize], dtypes: &[DType]| {
        let own = [
            Dimension::new("weights", formats),
            Dimension::new("tokens", tokens),
            Dimension::new("dtype", dtypes),
        ];
        own.into_iter().chain(shaped(144, 1024)).collect::<Vec<_>>()
    };
    let adding = |output: &[DType]| {
        let options = [Dimension::new(ADDS, &[Adds::Both]), Dimension::new(OUTPUT, output)];
        options.into_iter().chain(in_formats(&[Plain, Q4K], &[1, 21], &[DType::Bf16])).collect()
    };
    match preset {
        Preset::Check => vec![
            // The MoE layer's cases decode every format in f16.
            in_formats(&WeightFormat::ALL[1..], &[3], &[DType::Bf16]),
            in_formats(&[Q4K, Q6K], &[1, 21], &[DType::F16, DType::F32]),
            adding(&[DType::Bf16, DType::F32]),
            [vec![Dimension::new(ROUNDS, &[true])], in_formats(&[Q4K], &[70], &[DType::Bf16])].concat(),
            Values::grid(&Values::EXTREMES, in_formats(&[Plain, Q4K], &[3, 21], &[DType::F16, DType::Bf16])),
        ],
        Preset::Quick => Vec::new(),
        Preset::Full => vec![shaped(2048, 4096), shaped(151_936, 2048)],
    }
}

struct Workload(Inputs);

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (dtype, adds): (DType, Option<Adds>) = (dimensions.get("dtype")?, dimensions.optional(ADDS)?);
    let (tokens, n, k) = (dimensions.size("tokens")?, dimensions.size("n")?, dimensions.size("k")?);
    let output = dimensions.optional(OUTPUT)?.unwrap_or(dtype);
    if ![dtype, DType::F32].contains(&output) {
        return Err(Error::invalid(format!("--{OUTPUT} must be f32 or the tokens' type, {dtype}")));
    }
    let has_residual = matches!(adds, Some(Adds::Residual | Adds::Both));
    let config = with!(
        Config::new(dtype, tokens, n, k),
        format = dimensions.get("weights")?,
        has_bias = matches!(adds, Some(Adds::Bias | Adds::Both)),
        residual = if has_residual { Residual::Given } else { Residual::None },
        rounds_weights = dimensions.optional(ROUNDS)?.unwrap_or(false),
        has_f32_output = output != dtype
    );
    let (values, seeds) = (Values::of(dimensions)?.but_not(&[Values::Nan])?, super::seeds::<4>(seed));
    let deviation = (k.max(1) as f32).sqrt().recip();
    Ok(Box::new(Workload(Inputs {
        x: values.tensor(Role::OPERANDS[0], dtype, &[tokens, k], seeds[0], 1.0)?,
        norm: None,
        w: match config.format {
            WeightFormat::Plain => {
                values.tensor(Role::OPERANDS[1], dtype, &[n, k], seeds[1], deviation)?.into()
            }
            format => HostWeights::random(format, dtype, &[n, k], seeds[1], deviation)?,
        },
        bias: config.has_bias.then(|| HostTensor::random(output, &[n], seeds[2], 1.0)).transpose()?,
        residual: has_residual
            .then(|| HostTensor::random(output, &[tokens, n], seeds[3], 1.0))
            .transpose()?,
        config,
    })))
}

impl Workload {
    /// As a file has them.
    fn weight_bytes(&self) -> f64 {
        let Config { dtype, n, k, format, .. } = self.0.config;
        n as f64 * format.row_bytes(dtype, k) as f64
    }

    fn copies(&self) -> usize {
        if self.weight_bytes() < LEAST_COPIED_BYTES { 1 } else { copies_for_a_round(self.weight_bytes()) }
    }
}

/// Gives a copy of the layer its `y`. All are views of one buffer, so that each call waits for the one before, as it does
/// in a model. With buffers of their own they would overlap.
struct WithOutput<'a> {
    context: &'a Context,
    y: Tensor,
}

impl Allocator for WithOutput<'_> {
    fn input(&self, source: &HostTensor) -> Result<Tensor> {
        self.context.upload(source)
    }

    fn output(&self, _: DType, _: &[usize]) -> Result<Tensor> {
        Ok(self.y.clone())
    }

    fn weights(&self, source: &HostWeights, dtype: DType) -> Result<WeightTensor> {
        self.context.upload_weights(source, dtype)
    }
}

impl Case for Workload {
    fn footprint(&self, _: &str) -> Footprint {
        let config @ &Config { max_tokens: tokens, k, .. } = &self.0.config;
        let specs = config.tensors(&[tokens, k]);
        let tensors = (0..self.copies()).fold(Footprint::default(), |sum, _| sum.tensors(&specs));
        tensors.checking_lines(tokens + 1, &[k, size_of::<f64>()])
    }

    fn work(&self, _: &str) -> Work {
        let config = &self.0.config;
        let [tokens, n, k] = [config.max_tokens, config.n, config.k].map(|size| size as f64);
        let outputs = (1.0 + f64::from(self.0.residual.is_some())) * config.output_dtype().size() as f64;
        let bytes = self.weight_bytes() + tokens * (k * config.dtype.size() as f64 + n * outputs);
        Work { flops: Some(2.0 * tokens * n * k), bytes: Some(bytes) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        Vec::from_iter((self.copies() > 1).then(|| (TURNS_FACT, self.copies().to_string())))
    }

    fn run_reference(&self) -> Result<()> {
        self.0.y().evaluate().map(drop)
    }

    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        Linear::inspect(context, &self.0.config).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let (config, sources, expected) = (self.0.config.clone(), self.0.sources(), [self.0.y()]);
        let specs = sources.signature::<LinearKernels>(&config)?;
        let outputs = context.zeros(config.output_dtype(), &[self.copies() * config.max_tokens, config.n])?;
        let place = |copy: usize| {
            let y = outputs.view_rows(copy * config.max_tokens..(copy + 1) * config.max_tokens)?;
            Placed::new(&WithOutput { context, y }, &specs, &sources)
        };
        let copies = (0..self.copies()).map(place).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |context, _| {
            let (judged, expected) = (copies.clone(), expected.clone());
            let verify = async move |context: &Context| {
                let mut accuracy = Accuracy::default();
                for copy in &judged {
                    accuracy = accuracy.and(copy.verify(context, &expected).await?);
                }
                Ok(accuracy)
            };
            Ok(Trial::in_turn(Linear::new(context, &config)?, copies.clone(), verify))
        }))
    }
}
