//! A whole MoE layer: at the sizes of Qwen3-30B-A3B, or from a checkpoint.

#[cfg(feature = "run")]
mod run;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_gpu::{Context, DType, Error, HostWeights, Plan, Result, TensorSpec, WeightFormat, with};
use wgsparse_ops::moe::{Config, Formats, Moe, MoeKernels, Parameter, Parameters, Routing};
use wgsparse_reference::moe::{Family, Inputs, Layer};
use wgsparse_reference::{Accuracy, Placed};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Trial, Work};
use crate::suites::rotation::{TURNS_FACT, copies_for_a_round};
use crate::suites::routed::{self, LastChoice, SUM_BYTES};
use crate::suites::values::{VALUES, Values};

pub const SUITE: Suite = Suite {
    name: "moe",
    operators: &[],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Hot,
    variants: &["moe"],
    flags: &[
        ("tokens", "T, the rows"),
        ("experts", "E, the number of experts"),
        ("top-k", "k, the experts that each token uses"),
        ("d", "D, the width of a token"),
        ("intermediate", "I, the hidden width of an expert"),
        super::DTYPE_FLAG,
        super::WEIGHTS_FLAG,
        ("family", "The kind of layer, such as mixtral, gpt_oss or deepseek_v3"),
        ("router", "f32, for a router's weights in f32"),
        super::VALUES_FLAG,
        ("model", "A checkpoint, whose layer replaces the generated one"),
        ("layer", "The index of the checkpoint's layer"),
    ],
    dimensions,
    grids,
    case,
};

/// The dimension that names a checkpoint.
pub const MODEL: &str = "model";
const MOST_COPIES: usize = 16;
/// The copies of a layer this small would stay in the cache all the same.
const LEAST_COPIED_BYTES: f64 = 16e6;

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (tokens, [experts, top_k, d, intermediate]): (&[usize], _) = match preset {
        Preset::Check => (&[3, 50, 610], [13, 3, 141, 75]),
        Preset::Quick => (&[1, 8, 32, 128], [16, 4, 128, 48]),
        Preset::Full => (&[1, 8, 32, 512, 4096], [128, 8, 2048, 768]),
    };
    vec![
        Dimension::new("tokens", tokens),
        Dimension::new("experts", &[experts]).yielding_to(MODEL),
        Dimension::new("top-k", &[top_k]).yielding_to(MODEL),
        Dimension::new("d", &[d]).yielding_to(MODEL),
        Dimension::new("intermediate", &[intermediate]).yielding_to(MODEL),
        Dimension::new("dtype", if preset == Preset::Check { &DType::FLOATS } else { &[DType::Bf16] }),
        Dimension::new("weights", &[WeightFormat::Plain]).yielding_to(MODEL),
        Dimension::optional("family").yielding_to(MODEL),
        Dimension::optional("router").yielding_to(MODEL),
        Dimension::optional(VALUES).yielding_to(MODEL),
        Dimension::path(MODEL),
        Dimension::optional("layer"),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    use WeightFormat::{Fp8, Mxfp4, Q4K, Q8_0};
    let in_blocks = |formats: &[WeightFormat], tokens: &[usize], dtypes: &[DType]| {
        vec![
            Dimension::new("weights", formats),
            Dimension::new("tokens", tokens),
            Dimension::new("d", &[if preset == Preset::Check { 512 } else { 256 }]),
            Dimension::new("intermediate", &[256]),
            Dimension::new("dtype", dtypes),
        ]
    };
    let both_paths = || Dimension::new("tokens", &[3, 50]);
    let halves = || Dimension::new("dtype", &[DType::F16, DType::Bf16]);
    let families = [Family::Mixtral, Family::Qwen2Moe, Family::GptOss, Family::DeepseekV3, Family::Given];
    match preset {
        Preset::Check => vec![
            in_blocks(&WeightFormat::ALL[1..], &[3, 50], &[DType::F16]),
            in_blocks(&[Q4K], &[2, 610], &[DType::Bf16, DType::F32]),
            vec![
                Dimension::new("family", &families),
                Dimension::new("tokens", &[2, 50]),
                Dimension::new("experts", &[16]),
                Dimension::new("dtype", &[DType::F16]),
            ],
            vec![Dimension::new("router", &[DType::F32]), Dimension::new("tokens", &[3, 610]), halves()],
            Values::grid(&Values::EXTREMES, [both_paths(), halves()]),
            Values::grid(&[Values::Nan], [both_paths(), halves(), Dimension::new("experts", &[100])]),
        ],
        Preset::Quick => vec![in_blocks(&[Q4K], &[1, 32], &[DType::Bf16])],
        Preset::Full => vec![vec![Dimension::new("weights", &[Q4K, Q8_0, Mxfp4, Fp8])]],
    }
}

struct Workload {
    config: Config,
    /// A checkpoint's weights; else they are generated.
    stored: Option<Parameters<HostWeights>>,
    values: Values,
    seed: u32,
    experts_used: OnceLock<usize>,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (dtype, tokens): (DType, _) = (dimensions.get("dtype")?, dimensions.size("tokens")?);
    dtype.require_float()?;
    let (config, stored) = match (dimensions.optional::<String>(MODEL)?, dimensions.optional("layer")?) {
        (Some(path), Some(layer)) => {
            let (config, parameters) = Checkpoint::open(path)?.layer(layer, dtype, tokens)?;
            (config, Some(parameters))
        }
        (None, None) => {
            let [experts, d, i] = ["experts", "d", "intermediate"].map(|name| dimensions.size(name));
            let router = dimensions.optional("router")?.unwrap_or(dtype);
            if ![dtype, DType::F32].contains(&router) {
                return Err(Error::invalid(format!("--router must be f32 or the tokens' type, {dtype}")));
            }
            let plain = with!(
                Config::new(dtype, tokens, experts?, d?, i?),
                top_k = dimensions.size("top-k")?,
                has_f32_router = router != dtype,
                formats = Formats::all(dimensions.optional("weights")?.unwrap_or_default())
            );
            (dimensions.optional("family")?.unwrap_or(Family::Olmoe).configure(plain), None)
        }
        _ => return Err(Error::invalid("--model and --layer need each other")),
    };
    config.validate()?;
    let values = Values::of(dimensions)?.but_not(&[Values::Equal])?;
    values.but_not(if config.formats == Formats::default() { &[] } else { &[Values::Nan] })?;
    values.check_stored(
        [config.intermediate, config.d].into_iter().fold(config.experts, usize::saturating_mul),
    )?;
    Ok(Box::new(Workload { config, stored, values, seed, experts_used: OnceLock::new() }))
}

impl Workload {
    fn inputs(&self) -> Result<Inputs> {
        use Parameter::*;
        let (Self { config, values, .. }, dtype) = (self, self.config.dtype);
        let factor = |parameter| match parameter {
            Gate | Up | SharedGate | SharedUp => values.factor(dtype, routed::GATE_AND_UP),
            Down | SharedDown => values.factor(dtype, routed::DOWN),
            _ => 1.0,
        };
        let generated = Inputs::scaled(config, config.max_tokens, self.seed, factor)?;
        let mut inputs =
            Inputs { parameters: self.stored.clone().unwrap_or(generated.parameters), ..generated };
        if *values == Values::Mean {
            inputs.x = inputs.x.with_mean(routed::TOKENS.mean);
        }
        if *values == Values::Nan {
            let chosen: HashSet<_> = Layer::new(&inputs)?.choose().into_iter().collect();
            for parameter in [Gate, Up, Down] {
                let weights = inputs.parameters[&parameter].decode(dtype)?;
                let rows = weights.shape()[1];
                let spoilt = values.spoil(weights, |row, _| !chosen.contains(&((row / rows) as i32)))?;
                inputs.parameters.insert(parameter, spoilt.into());
            }
        }
        Ok(inputs)
    }

    fn experts_used(&self) -> usize {
        *self.experts_used.get_or_init(|| {
            // A layer that cannot be read fails the gate, which reports why.
            let chosen = self.inputs().and_then(|inputs| Layer::new(&inputs)).map(|layer| layer.choose());
            chosen.iter().flatten().filter(|&&expert| expert >= 0).collect::<HashSet<_>>().len()
        })
    }

    /// The bytes, as a file has them, that a call reads of the parameters when it uses this many experts.
    fn parameter_bytes(&self, experts_used: f64) -> f64 {
        use Parameter::*;
        let bytes = |(parameter, TensorSpec { dtype, format, shape, .. }): (Parameter, TensorSpec)| {
            let (elements, bytes) = format.block(dtype);
            let is_routed = matches!(parameter, Gate | Up | Down | GateBias | UpBias | DownBias);
            let sizes = shape.iter().skip(usize::from(is_routed)).map(|&size| size as f64);
            sizes.product::<f64>() * bytes as f64 / elements as f64
                * if is_routed { experts_used } else { 1.0 }
        };
        self.config.parameters().into_iter().map(bytes).sum()
    }

    /// By the experts that even routing is expected to use.
    fn copies(&self) -> usize {
        let [tokens, experts, k] =
            [self.config.max_tokens, self.config.experts, self.config.top_k].map(|size| size as f64);
        if self.parameter_bytes(experts) < LEAST_COPIED_BYTES {
            return 1;
        }
        let used = experts * (1.0 - (1.0 - (k / experts).min(1.0)).powf(tokens));
        copies_for_a_round(self.parameter_bytes(used)).min(MOST_COPIES)
    }
}

impl Case for Workload {
    fn footprint(&self, _: &str) -> Footprint {
        let config @ &Config { max_tokens: tokens, experts, d, top_k: k, .. } = &self.config;
        let parameters = config.parameters().into_iter().map(|(_, spec)| spec);
        let specs: Vec<_> = parameters.chain(config.token_tensors(&[tokens, d])).collect();
        let tensors = (0..self.copies()).fold(Footprint::default(), |sum, _| sum.tensors(&specs));
        // The reference decodes the router, copies the indices, and holds one expert's sums for each sampled token.
        let routing = tensors.checking(&[experts, d + 8, size_of::<f64>()]).checking(&[tokens, k, 24]);
        let sums = d + config.intermediate.max(config.shared_width());
        routing.checking_lines(tokens.min(tokens / 64 + 66), &[3, sums, SUM_BYTES])
    }

    fn work(&self, _: &str) -> Work {
        let config = &self.config;
        let routed = if config.routing == Routing::Given { 0 } else { config.experts };
        let [tokens, routed, d, i, k, shared] =
            [config.max_tokens, routed, config.d, config.intermediate, config.top_k, config.shared_width()]
                .map(|size| size as f64);
        // A quarter of given choices are absent.
        let k = if config.routing == Routing::Given { 0.75 * k } else { k };
        let bytes =
            2.0 * tokens * d * config.dtype.size() as f64 + self.parameter_bytes(self.experts_used() as f64);
        Work { flops: Some(2.0 * tokens * d * (routed + 3.0 * (k * i + shared))), bytes: Some(bytes) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Config { experts, top_k, d, intermediate, formats: Formats { gate, up, down }, .. } = self.config;
        let mut facts = vec![("experts used", self.experts_used().to_string())];
        facts.extend((self.copies() > 1).then(|| (TURNS_FACT, self.copies().to_string())));
        let sizes = || format!("{top_k} of {experts} experts, D {d}, I {intermediate}, {gate} {up} {down}");
        facts.extend(self.stored.is_some().then(|| ("layer", sizes())));
        facts
    }

    fn run_reference(&self) -> Result<()> {
        let layer = Layer::new(&self.inputs()?)?;
        layer.y(&layer.choose()).evaluate().map(drop)
    }

    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        Moe::inspect(context, &self.config).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let inputs = self.inputs()?;
        let sources = inputs.sources();
        let specs = sources.signature::<MoeKernels>(&inputs.config)?;
        let copies =
            (0..self.copies()).map(|_| Placed::new(context, &specs, &sources)).collect::<Result<Vec<_>>>()?;
        let judge = Arc::new((Layer::new(&inputs)?, LastChoice::default(), copies.clone()));
        Ok(Box::new(move |context, _| {
            let judge = Arc::clone(&judge);
            let verify = async move |context: &Context| {
                let ((layer, last, copies), mut accuracy) = (&*judge, Accuracy::default());
                for copy in copies {
                    let chosen = context.download_async(&copy["indices"]).await?.to_i32();
                    let expected = last.expected(chosen, |chosen| {
                        layer.verify_choice(chosen).map(|()| vec![layer.y(chosen)])
                    })?;
                    accuracy = accuracy.and(copy.verify(context, &expected).await?);
                }
                Ok(accuracy)
            };
            Ok(Trial::in_turn(Moe::new(context, &inputs.config)?, copies.clone(), verify))
        }))
    }
}
