//! `wgsparse run moe`.

use std::path::PathBuf;
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_gpu::host::shape::{Shaped, with_cols};
use wgsparse_gpu::{DType, Error, HostTensor, Result, with};
use wgsparse_ops::moe::{Config, Formats, MoeKernels, Parameter, Parameters, Routing};
use wgsparse_reference::moe::{self as reference, Layer};
use wgsparse_reference::{Failure, Source, Sources};

use crate::run::{Command, Inputs, Job, Kind, Lookalike, Operation, Truth};
use crate::suites::tokens::{INDEX_NAMES, check_empty_block, read_tokens};

pub const COMMANDS: &[Command] = &[Command::of::<Flags>(
    "moe",
    &[
        ("x", "[..., D]"),
        ("w_router?", "[E, D], in the type of x or in f32"),
        ("w_gate?", "[E, I, D], plain or quantized"),
        ("w_up?", "[E, I, D], plain or quantized"),
        ("w_down?", "[E, D, I], plain or quantized"),
        ("indices?", "[..., k], each token's experts or -1, in place of w_router"),
        ("weights?", "[..., k] in f32, the weights of those experts"),
    ],
    &[("y", "like x"), ("indices", "[..., k], each token's experts")],
)];

/// A mixture-of-experts layer: x with --model, or with w_gate, w_up, w_down and w_router or indices and weights
#[derive(clap::Args)]
struct Flags {
    /// The experts that each token uses [default: 8]
    #[arg(long, value_name = "K", conflicts_with = "model")]
    top_k: Option<usize>,
    /// Divide the chosen experts' probabilities by their sum
    #[arg(long, conflicts_with = "model")]
    renormalize: bool,
    /// Take the weights and the router's rule from a Hugging Face directory or a GGUF file; only x is then an input
    #[arg(long, value_name = "PATH", requires = "layer")]
    model: Option<PathBuf>,
    /// The model's layer, counted from 0
    #[arg(long, value_name = "N", requires = "model")]
    layer: Option<usize>,
}

const ROUTING: [&str; 2] = ["indices", "weights"];

impl Flags {
    /// The caller's `indices` and `weights`, where they stand in for `w_router`.
    fn read_routing(&self, inputs: &dyn Inputs) -> Result<Option<[Source; 2]>> {
        if inputs.has("w_router") || !ROUTING.iter().any(|name| inputs.has(name)) {
            let unused = ROUTING.into_iter().find(|name| inputs.is_named(name));
            return unused.map_or(Ok(None), |name| {
                Err(Error::tensor(name, "is the caller's routing, which cannot be given beside `w_router`"))
            });
        }
        let indices = inputs.read("indices", Kind::Index)?;
        let missing = || Error::tensor("weights", "missing; without `w_router`, it must weigh `indices`");
        let weights = inputs.optional("weights", Kind::F32)?.ok_or_else(missing)?;
        if self.top_k.is_some_and(|k| k != indices.cols()) {
            return Err(Error::tensor(
                "indices",
                format!("has {} experts a token, unlike --top-k", indices.cols()),
            ));
        }
        Ok(Some([indices, weights]))
    }

    fn read_layer(
        &self,
        inputs: &dyn Inputs,
        x: &Source,
        indices: Option<&Source>,
    ) -> Result<(Config, Parameters<Source>)> {
        use Parameter::*;
        let read = |parameter: Parameter| Ok((parameter, inputs.read(parameter.name(), Kind::Weights)?));
        let mut parameters: Parameters<_> = [Gate, Up, Down].into_iter().map(read).collect::<Result<_>>()?;
        if indices.is_none() {
            parameters.insert(Router, read_router(inputs, x.dtype())?);
        }
        let w_gate = &parameters[&Gate];
        check_empty_block(x, w_gate.shape())?;
        let [experts, i, _] = w_gate.dims("w_gate", "[E, I, D]")?;
        let [gate, up, down] = [Gate, Up, Down].map(|parameter| parameters[&parameter].format());
        let usual = Config::new(x.dtype(), x.rows(), experts, x.cols(), i);
        let router = parameters.get(&Router);
        let config = with!(
            usual.clone(),
            top_k = indices.map(Source::cols).or(self.top_k).unwrap_or(usual.top_k),
            renormalize = self.renormalize,
            routing = if indices.is_some() { Routing::Given } else { Routing::Softmax },
            formats = Formats { gate, up, down },
            has_f32_router =
                router.is_some_and(|router| router.dtype() == DType::F32 && x.dtype() != DType::F32)
        );
        Ok((config, parameters))
    }
}

/// One in f32 takes the tokens' type if the host sees that this holds it exactly.
fn read_router(inputs: &dyn Inputs, dtype: DType) -> Result<Source> {
    let source = inputs.read("w_router", Kind::F32)?;
    let Some(router) = source.tensor().filter(|router| router.dtype() == DType::F32) else {
        return Ok(source);
    };
    let rounded = router.convert(dtype)?;
    Ok(if rounded.to_f32() == router.to_f32() { Source::Tensor(rounded) } else { source })
}

fn check_experts(indices: &HostTensor, experts: usize) -> Result<()> {
    let mut entries = indices.to_i32().into_iter().enumerate();
    entries.find(|&(_, index)| !(-1..experts as i64).contains(&index.into())).map_or(Ok(()), |(at, index)| {
        let (token, slot) = (at / indices.cols(), at % indices.cols());
        let problem = format!(
            "entry [{token}, {slot}] is {index}, but must be below the {experts} experts, or -1 for none"
        );
        Err(Error::tensor("indices", problem))
    })
}

impl Operation for Flags {
    fn takes(&self, input: &str) -> bool {
        self.model.is_none() || input == "x"
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        if self.model.is_some() {
            return &[Lookalike::NO_GRADIENT];
        }
        &[
            Lookalike::Optional("w_router", &["router", "router_weight"]),
            Lookalike::Optional("indices", INDEX_NAMES),
            Lookalike::Optional("weights", &["topk_weights", "routing_weights", "expert_weights"]),
            Lookalike::Unsupported(
                &[
                    "bias",
                    "router_bias",
                    "b_router",
                    "selection_bias",
                    "e_score_correction_bias",
                    "gate_bias",
                    "up_bias",
                    "down_bias",
                    "b_gate",
                    "b_up",
                    "b_down",
                    "w_shared_gate",
                    "w_shared_up",
                    "w_shared_down",
                    "w_shared_router",
                ],
                "the layer has biases and shared experts only from --model",
            ),
            Lookalike::NO_GRADIENT,
        ]
    }

    fn idle_flag(&self, inputs: &dyn Inputs) -> Option<&'static str> {
        (self.renormalize && inputs.has("weights") && !inputs.has("w_router"))
            .then_some("--renormalize has no effect on given weights; it is for `w_router`")
    }

    fn idle_input(&self, inputs: &dyn Inputs) -> Option<&'static str> {
        // An earlier run's output has `indices` alone, and one that is named is refused.
        let is_idle = inputs.has("w_router") && inputs.has("weights") && self.model.is_none();
        (is_idle && !ROUTING.iter().any(|name| inputs.is_named(name)))
            .then_some("`indices` and `weights` are not used, since `w_router` is given")
    }

    fn f32_input_names(&self) -> &'static [&'static str] {
        &["weights", "indices", "w_router"]
    }

    fn other_files(&self) -> Result<Vec<PathBuf>> {
        self.model.as_ref().map_or(Ok(Vec::new()), |path| Ok(Checkpoint::open(path)?.paths()))
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let x = read_tokens(inputs)?;
        let (config, parameters, given) = match self.model.as_ref().zip(self.layer) {
            Some((path, layer)) => {
                let (config, stored) = Checkpoint::open(path)?.layer(layer, x.dtype(), x.rows())?;
                (
                    config,
                    stored.into_iter().map(|(name, weights)| (name, Source::Weights(weights))).collect(),
                    None,
                )
            }
            None => {
                let given = self.read_routing(inputs)?;
                let (config, parameters) =
                    self.read_layer(inputs, &x, given.as_ref().map(|[indices, _]| indices))?;
                (config, parameters, given)
            }
        };
        let parameters = parameters.into_iter().map(|(parameter, source)| (parameter.name(), source));
        let all = [("x", x)]
            .into_iter()
            .chain(ROUTING.into_iter().zip(given.into_iter().flatten()))
            .chain(parameters);
        let sources = all.fold(Sources::new(), |sources, (name, source)| sources.with_source(name, source));
        let job = Job::with_truth::<MoeKernels>(&config, sources, truth)?;
        job.sources.optional("indices").map(|indices| check_experts(indices, config.experts)).transpose()?;
        Ok(job)
    }
}

fn truth(config: &Config, sources: &Sources, chosen: Option<&[i32]>) -> Result<Truth, Failure> {
    let read = |(parameter, _): (Parameter, _)| Ok((parameter, sources.weights(parameter.name())?));
    let [indices, weights] = ROUTING.map(|name| sources.optional(name).cloned());
    let inputs = reference::Inputs {
        config: config.clone(),
        x: sources.tensor("x")?.clone(),
        parameters: config.parameters().into_iter().map(read).collect::<Result<_>>()?,
        given: indices.zip(weights).map(Into::into),
    };
    let layer = Layer::new(&inputs)?;
    let indices = match chosen {
        Some(chosen) => layer.verify_choice(chosen).map(|()| chosen.to_vec())?,
        None => layer.choose(),
    };
    let choice = HostTensor::from_i32(&with_cols(inputs.x.shape(), config.top_k), &indices)?;
    Ok(Truth { expected: vec![layer.y(&indices)], exact: vec![("indices", choice)] })
}
