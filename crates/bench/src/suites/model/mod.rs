//! Whole models, in tokens a second by the wall clock. A browser cannot wait for each token, so the page lacks this suite.

mod run;
mod session;
mod source;
mod work;

pub use source::{bytes_bar, locate};

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use wgsparse_gpu::host::random;
use wgsparse_gpu::{Context, DType, Error, Plan, Result, lock, named_choices, with};
use wgsparse_model::{Model, Options, Weights};
use wgsparse_ops::sample::Sampling;
use wgsparse_reference::model::{self as reference, Shape};

use super::MODEL;
use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Job, Prepare, Preset, Suite, Trial, Work};
use session::Session;

pub const SUITE: Suite = Suite {
    name: MODEL,
    operators: &[],
    commands: run::COMMANDS,
    mode: Mode::Wall,
    variants: &["model"],
    flags: &[
        ("phase", "prefill reads a prompt, and decode generates tokens one by one"),
        ("shape", "The model whose sizes the generated weights have"),
        ("layers", "The number of layers, in place of that model's own"),
        ("tokens", "The tokens that are timed"),
        ("depth", "The tokens that are in the cache before them"),
        super::DTYPE_FLAG,
        ("sampling", "How a token is chosen: temperature, the default, or greedy or top-k-top-p"),
        ("model", "A checkpoint, in place of the generated weights"),
    ],
    dimensions,
    grids,
    case,
};

const EXPERTS_FACT: &str = "distinct experts a layer";
/// Generated layers are described one by one, before anything says whether they fit.
const MOST_LAYERS: usize = 1024;
/// Without a GPU the reference is timed, up to this many multiply-adds.
const MOST_REFERENCE_WORK: f64 = 1e10;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Prefill,
    Decode,
}
named_choices!(Phase, "phase", { Prefill => "prefill", Decode => "decode" });

/// The suite's own rule draws from all tokens: the best ones would soon repeat, and with them their experts.
#[derive(Clone, Copy)]
enum Rule {
    Greedy,
    Temperature,
    Filtered,
}
named_choices!(Rule, "sampling", { Greedy => "greedy", Temperature => "temperature", Filtered => "top-k-top-p" });

fn dimensions(preset: Preset) -> Vec<Dimension> {
    use Shape::*;
    let (shapes, tokens, depths): (&[_], &[usize], &[usize]) = match preset {
        Preset::Check => (&[SmallQwen3, SmallDense, SmallMixed], &[70], &[19]),
        Preset::Quick => (&[SmallQwen3], &[64], &[0, 128]),
        Preset::Full => (&[Qwen3A3b], &[512, 4096], &[0, 8192]),
    };
    vec![
        Dimension::exhaustive("phase", &[Phase::Prefill]),
        Dimension::new("shape", shapes).yielding_to(MODEL),
        Dimension::optional("layers").yielding_to(MODEL),
        Dimension::new("tokens", tokens),
        Dimension::new("depth", depths),
        Dimension::new("dtype", if preset == Preset::Check { &[DType::Bf16][..] } else { &[] }),
        Dimension::optional("sampling"),
        Dimension::path(MODEL),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    let grid = |phase: Phase, tokens: usize| {
        vec![Dimension::exhaustive("phase", &[phase]), Dimension::new("tokens", &[tokens])]
    };
    let varied = |(phase, tokens, depth): (_, _, usize), (dtype, rule): (DType, Rule)| {
        let own = [
            Dimension::new("shape", &[Shape::SmallQwen3]),
            Dimension::new("depth", &[depth]),
            Dimension::new("dtype", &[dtype]),
            Dimension::new("sampling", &[rule]),
        ];
        [grid(phase, tokens), own.into()].concat()
    };
    match preset {
        Preset::Check => vec![
            grid(Phase::Decode, 3),
            varied((Phase::Prefill, 5, 0), (DType::F16, Rule::Greedy)),
            varied((Phase::Decode, 4, 254), (DType::F16, Rule::Filtered)),
            varied((Phase::Prefill, 70, 0), (DType::F32, Rule::Filtered)),
            varied((Phase::Decode, 2, 0), (DType::F32, Rule::Greedy)),
        ],
        Preset::Quick => vec![grid(Phase::Decode, 8)],
        Preset::Full => vec![grid(Phase::Decode, 128)],
    }
}

#[derive(Clone)]
struct Workload {
    weights: Arc<Weights>,
    options: Options,
    phase: Phase,
    /// Those that are timed, and those in the cache before them.
    tokens: usize,
    depth: usize,
    sampling: Sampling,
    /// What is known once the model has run.
    seen: Arc<OnceLock<Seen>>,
}

struct Seen {
    dtype: DType,
    facts: Vec<(&'static str, String)>,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let weights = match dimensions.optional::<PathBuf>(MODEL)? {
        Some(path) => source::read(&path)?,
        None => {
            let shape: Shape = dimensions.get("shape")?;
            match dimensions.optional("layers")?.unwrap_or(shape.layers()) {
                layers @ 1..=MOST_LAYERS => shape.generate(layers, seed)?,
                _ => return Err(Error::invalid(format!("--layers must be from 1 to {MOST_LAYERS}"))),
            }
        }
    };
    let (tokens, depth) = (dimensions.size("tokens")?, dimensions.size("depth")?);
    if tokens == 0 {
        return Err(Error::invalid("--tokens must be 1 or more"));
    }
    let drawing = with!(Sampling::with_temperature(1.0), seed);
    let sampling = match dimensions.optional("sampling")?.unwrap_or(Rule::Temperature) {
        Rule::Greedy => Sampling::default(),
        Rule::Temperature => drawing,
        Rule::Filtered => with!(drawing, top_k = Some(40), top_p = Some(0.9)),
    };
    let options =
        with!(Options::default(), dtype = dimensions.optional("dtype")?, context = Some(depth + tokens));
    options.dtype.iter().try_for_each(|dtype| dtype.require_float())?;
    let (phase, weights) = (dimensions.get("phase")?, Arc::new(weights));
    Ok(Box::new(Workload { weights, options, phase, tokens, depth, sampling, seen: Arc::default() }))
}

impl Workload {
    /// Random tokens, as llama-bench has. The first that is decoded is the last of them.
    fn prompt(&self, length: usize) -> Vec<u32> {
        let vocabulary = self.weights.architecture.vocabulary as u32;
        (0..length as u32)
            .map(|position| random::bits(self.sampling.seed, position, 1) % vocabulary)
            .collect()
    }

    fn dtype(&self) -> DType {
        self.seen.get().map(|seen| seen.dtype).or(self.options.dtype).unwrap_or(self.weights.own_dtype())
    }
}

impl Case for Workload {
    /// The model answers for the GPU's memory itself. The check holds one layer's cache in f64.
    fn footprint(&self, _: &str) -> Footprint {
        let [_, keys, values] = self.weights.architecture.qkv_widths();
        Footprint::default().checking(&[self.depth + self.tokens, keys + values, 2 * size_of::<f64>()])
    }

    fn work(&self, _: &str) -> Work {
        work::of(self)
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        self.seen.get().map(|seen| seen.facts.clone()).unwrap_or_default()
    }

    fn run_reference(&self) -> Result<()> {
        let length = self.depth + self.tokens;
        if work::multiply_adds(&self.weights) * length as f64 > MOST_REFERENCE_WORK {
            return Err(Error::unsupported("the model is too large to time on the CPU"));
        }
        reference::logits(&self.weights, self.dtype(), &self.prompt(length)).map(drop)
    }

    /// The operators' tilings are tuned and swept by their own suites.
    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        Ok(Some(with!(Model::inspect(context, &self.weights, &self.options)?, decisions = Vec::new())))
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        // This comes first, since it asks whether the model fits beside what is allocated.
        let plan = self.plan(context, "")?;
        // A list of some fifty kernels would bury the table. Those that run are named with their times.
        let plan = plan.map(|plan| with!(plan, kernels = Vec::new()));
        let mut session = Session::load(context, self.clone())?;
        let experts = session.count_experts(context)?.map(|count| (EXPERTS_FACT, count));
        let dtype = session.model.dtype();
        let in_type = self.options.dtype.is_none().then(|| ("type", dtype.to_string()));
        self.seen.get_or_init(|| Seen { dtype, facts: experts.into_iter().chain(in_type).collect() });

        let session = Arc::new(Mutex::new(session));
        Ok(Box::new(move |_, _| {
            let [timed, profiled, judged] = [(); 3].map(|()| Arc::clone(&session));
            Ok(Trial {
                plan: plan.clone(),
                outputs: lock(&session).outputs()?,
                initial: Vec::new(),
                job: Job::Model {
                    run: Box::new(async move |_: &Context| lock(&timed).run()),
                    last_chunk: Box::new(move || lock(&profiled).last_calls()),
                },
                verify: Box::new(async move |context: &Context| lock(&judged).verify(context)),
            })
        }))
    }
}
