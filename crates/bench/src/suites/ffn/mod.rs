//! The group-sparse FFN beside the dense one.

#[cfg(feature = "run")]
mod run;

use std::sync::{Arc, OnceLock};
use wgsparse_gpu::{Context, DType, HostTensor, Op, Plan, Result, named_choices, with};
use wgsparse_ops::ffn::{
    DenseFfn, DenseFfnConfig, DenseFfnKernels, SparseFfn, SparseFfnConfig, SparseFfnKernels,
};
use wgsparse_reference as reference;
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::{Expected, Placed, Sources, Verdict, WithGradients, top_k};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Trial, Work};
use crate::suites::pass::Pass;
use crate::suites::routed;
use crate::suites::routed::LastChoice;
use crate::suites::values::{Role, VALUES, Values};

pub const SUITE: Suite = Suite {
    name: "ffn",
    operators: &[("sparse-ffn", "--variant sparse"), ("dense-ffn", "--variant dense")],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Wall,
    variants: &["dense", "sparse"],
    flags: &[
        ("tokens", "T, the rows"),
        ("d", "D, the width of a token"),
        ("f", "F, the number of neurons"),
        ("group-size", "G, the neurons in a group"),
        ("active-groups", "k, the groups that each token uses"),
        ("samples-per-group", "S, the neurons that score a group"),
        ("routing", "even, or skewed towards a fifth of the groups"),
        super::PASS_FLAG,
        super::DTYPE_FLAG,
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

type Dense = WithGradients<DenseFfnKernels>;
type Sparse = WithGradients<SparseFfnKernels>;

/// Skewed routing sends this share of the choices to a fifth of the groups.
const POPULAR_SHARE: f64 = 0.8;
/// The tokens on which its bias is fitted.
const FITTING_TOKENS: usize = 256;

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (tokens, d, f, group_sizes, k): (usize, usize, usize, &[usize], usize) = match preset {
        Preset::Check => (275, 141, 240, &[24], 3),
        Preset::Quick => (128, 64, 512, &[32], 2),
        Preset::Full => (65536, 512, 4096, &[32], 8),
    };
    let checking = preset == Preset::Check;
    vec![
        Dimension::new("tokens", &[tokens]),
        Dimension::new("d", &[d]),
        Dimension::new("f", &[f]),
        Dimension::new("group-size", group_sizes),
        Dimension::new("active-groups", &[k]),
        Dimension::new("samples-per-group", &[8]),
        Dimension::new("routing", if checking { &[Skew::Skewed] } else { Skew::ALL }),
        Dimension::new("pass", if checking { &[Pass::Both] } else { Pass::ALL }),
        Dimension::new("dtype", if checking { &DType::FLOATS } else { &[DType::Bf16] }),
        Dimension::optional(VALUES),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    let values = [Values::Mean, Values::Large, Values::Small, Values::Nan];
    let unusual = Values::grid(&values, [Dimension::new("dtype", &[DType::F16, DType::Bf16])]);
    if preset == Preset::Check { vec![unusual] } else { Vec::new() }
}

#[derive(Clone, Copy, PartialEq)]
enum Skew {
    Even,
    Skewed,
}
named_choices!(Skew, "routing", { Even => "even", Skewed => "skewed" });

#[derive(Clone)]
struct Workload {
    config: SparseFfnConfig,
    skew: Skew,
    values: Values,
    block: Block,
    dy: Option<HostTensor>,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (dtype, tokens, d, f) =
        (dimensions.get("dtype")?, dimensions.size("tokens")?, dimensions.size("d")?, dimensions.size("f")?);
    let config = with!(
        SparseFfnConfig::new(dtype, tokens, d, f),
        group_size = dimensions.size("group-size")?,
        active_groups = dimensions.size("active-groups")?,
        samples_per_group = dimensions.size("samples-per-group")?,
        backward = dimensions.get::<Pass>("pass")? == Pass::Both
    );
    config.validate()?;
    let (values, seeds) = (Values::of(dimensions)?.but_not(&[Values::Equal])?, super::seeds::<5>(seed));
    let by_token = |role, seed| values.tensor(role, dtype, &[tokens, d], seed, 1.0);
    let weights = |role, [rows, cols]: [usize; 2], seed| {
        values.tensor(role, dtype, &[rows, cols], seed, 1.0 / (cols.max(1) as f32).sqrt())
    };
    let is_unused = |neuron: usize| config.active_groups < config.groups() && neuron < config.group_size;
    let block = Block {
        x: by_token(routed::TOKENS, seeds[0])?,
        w_gate: weights(routed::GATE_AND_UP, [f, d], seeds[1])?,
        w_up: values.spoil(weights(routed::GATE_AND_UP, [f, d], seeds[2])?, |neuron, _| is_unused(neuron))?,
        w_down: values.spoil(weights(routed::DOWN, [d, f], seeds[3])?, |_, neuron| is_unused(neuron))?,
    };
    Ok(Box::new(Workload {
        skew: dimensions.get("routing")?,
        values,
        block,
        dy: config.backward.then(|| by_token(Role { mean: 1, power: -1.0 }, seeds[4])).transpose()?,
        config,
    }))
}

impl Workload {
    fn dense_config(&self) -> DenseFfnConfig {
        let SparseFfnConfig { dtype, max_tokens, d, f, backward, .. } = self.config;
        with!(DenseFfnConfig::new(dtype, max_tokens, d, f), backward)
    }

    /// For skewed routing, the bias on the first fifth of the groups, found by bisection.
    fn bias(&self) -> Result<Option<HostTensor>> {
        if self.values == Values::Nan {
            // No token may choose the first group.
            let bias = |_, groups: &mut [f64]| groups.iter_mut().take(1).for_each(|first| *first = -1e30);
            return HostTensor::from_rows(DType::F32, &[self.config.groups()], bias).map(Some);
        }
        if self.skew == Skew::Even {
            return Ok(None);
        }
        let (groups, k) = (self.config.groups(), self.config.active_groups);
        let popular = (groups / 5).max(1);
        let scores: Vec<_> = (0..self.config.max_tokens.min(FITTING_TOKENS))
            .map(reference::ffn::scorer(&self.config, &self.block, None))
            .collect();
        let bias = |boost: f64| (0..groups).map(move |group| if group < popular { boost } else { 0.0 });
        let (mut low, mut high) = (0.0, 4.0);
        for _ in 0..16 {
            let boost = (low + high) / 2.0;
            let chosen = top_k::choose(scores.len(), k, |token| {
                scores[token].iter().zip(bias(boost)).map(|(s, b)| s + b).collect()
            });
            let hits = chosen.iter().filter(|&&group| (group as usize) < popular).count();
            *(if (hits as f64) < POPULAR_SHARE * chosen.len() as f64 { &mut low } else { &mut high }) = boost;
        }
        HostTensor::from_f64(DType::F32, &[groups], &bias(high).collect::<Vec<_>>()).map(Some)
    }
}

impl Case for Workload {
    fn has_variant(&self, variant: &str) -> bool {
        variant != "dense" || self.values != Values::Nan
    }

    fn ignores(&self, dimension: &str, variant: &str) -> bool {
        // `group-size` and `active-groups` decide which `f` a case may have, in either variant.
        variant == "dense" && ["samples-per-group", "routing"].contains(&dimension)
    }

    fn footprint(&self, _: &str) -> Footprint {
        let SparseFfnConfig { dtype, max_tokens, d, f, active_groups, backward, .. } = self.config;
        let forward =
            routed::footprint(&self.block, active_groups, self.config.groups() * self.config.samples());
        if !backward {
            return forward;
        }
        let specs = self.config.gradients(self.block.x.shape());
        let gradients = forward.tensors(specs.iter().filter(|spec| spec.is_output || spec.name == "dy"));
        // The reference keeps x and dy, and three gradients for each sampled neuron.
        let sampled_neurons = f.min(2 * self.config.groups() + f / 64);
        gradients.checking(&[2, max_tokens, d, dtype.size()]).checking(&[
            sampled_neurons,
            3,
            d,
            routed::SUM_BYTES,
        ])
    }

    fn work(&self, variant: &str) -> Work {
        let config = &self.config;
        let [tokens, d, f] = [config.max_tokens, config.d, config.f].map(|size| size as f64);
        let (neurons, scored) = match variant {
            "dense" => (f, 0.0),
            _ => (
                (config.active_groups * config.group_size) as f64,
                (config.groups() * config.samples()) as f64,
            ),
        };
        let (products, copies) = if config.backward { (9.0, 2.0) } else { (3.0, 1.0) };
        let bytes = (2.0 * tokens * d + 3.0 * d * f) * copies * config.dtype.size() as f64;
        Work { flops: Some(2.0 * tokens * d * (products * neurons + scored)), bytes: Some(bytes) }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let density = self.config.active_groups as f64 / self.config.groups().max(1) as f64;
        vec![("density", format!("{:.2}%", 100.0 * density))]
    }

    fn run_reference(&self) -> Result<()> {
        let Self { config, block, dy, .. } = self;
        let scorer = reference::ffn::scorer(config, block, self.bias()?.as_ref());
        let indices = top_k::choose(config.max_tokens, config.active_groups, scorer);
        reference::ffn::sparse(config, block, &indices, dy.as_ref())?
            .iter()
            .try_for_each(|output| output.evaluate().map(drop))
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        match variant {
            "dense" => DenseFfn::inspect(context, &self.dense_config()).map(Some),
            _ => SparseFfn::inspect(context, &self.config).map(Some),
        }
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        // Both variants share the float tensors, except the activations, whose width differs.
        let floats = self.block.sources(self.dy.as_ref());
        let mut specs = floats.signature::<Dense>(&self.dense_config())?;
        specs.retain(|spec| spec.name != "activations");
        let loaded = Arc::new(Loaded {
            shared: Placed::new(context, &specs, &floats)?,
            floats,
            bias: self.bias()?,
            workload: self.clone(),
            dense_expected: OnceLock::new(),
            sparse_expected: LastChoice::default(),
        });
        Ok(Box::new(move |context, variant| match variant {
            "dense" => Arc::clone(&loaded).dense_trial(context),
            _ => Arc::clone(&loaded).sparse_trial(context),
        }))
    }
}

struct Loaded {
    workload: Workload,
    floats: Sources,
    bias: Option<HostTensor>,
    shared: Placed,
    dense_expected: OnceLock<Result<Vec<Expected>>>,
    sparse_expected: LastChoice,
}

impl Loaded {
    fn dense_trial(self: Arc<Self>, context: &Context) -> Result<Trial> {
        let config = self.workload.dense_config();
        let ffn = Op::<Dense>::new(context, &config)?;
        let placed = self.shared.reusing(context, &self.floats.signature::<Dense>(&config)?, &self.floats)?;
        Ok(Trial::in_turn(ffn, vec![placed.clone()], async move |context: &Context| {
            let Workload { block, dy, .. } = &self.workload;
            let expected = self.dense_expected.get_or_init(|| reference::ffn::dense(block, dy.as_ref()));
            placed.verify(context, &expected.clone()?).await
        }))
    }

    fn sparse_trial(self: Arc<Self>, context: &Context) -> Result<Trial> {
        let (config, sources) = (&self.workload.config, self.floats.clone().with("bias", self.bias.as_ref()));
        let ffn = Op::<Sparse>::new(context, config)?;
        let placed = self.shared.reusing(context, &sources.signature::<Sparse>(config)?, &sources)?;
        Ok(Trial::in_turn(ffn, vec![placed.clone()], async move |context: &Context| {
            self.verify_sparse(context, &placed).await
        }))
    }

    async fn verify_sparse(&self, context: &Context, placed: &Placed) -> Verdict {
        let (Workload { config, block, dy, .. }, bias) = (&self.workload, self.bias.as_ref());
        let chosen = context.download_async(&placed["indices"]).await?.to_i32();
        let expected = self.sparse_expected.expected(chosen, |indices| {
            let scorer = reference::ffn::scorer(config, block, bias);
            top_k::verify(indices, config.active_groups, config.groups(), scorer)?;
            let floats = reference::ffn::sparse(config, block, indices, dy.as_ref())?;
            Ok([floats, reference::ffn::balancing(config, indices, bias, None)].concat())
        })?;
        placed.verify(context, &expected).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skewed_routing_sends_four_fifths_of_the_choices_to_a_fifth_of_the_groups() {
        let config = SparseFfnConfig::new(DType::F32, 1000, 64, 4096);
        let block = Block::random(DType::F32, [&[1000, 64], &[4096, 64], &[64, 4096]], [0, 1, 2, 3]).unwrap();
        let workload = Workload {
            config: config.clone(),
            skew: Skew::Skewed,
            values: Values::Centred,
            block: block.clone(),
            dy: None,
        };
        let chosen = top_k::choose(
            1000,
            8,
            reference::ffn::scorer(&config, &block, workload.bias().unwrap().as_ref()),
        );
        let share = chosen.iter().filter(|&&group| group < 25).count() as f64 / 8000.0;
        assert!((share - 0.8).abs() < 0.03, "{share}");
    }
}
