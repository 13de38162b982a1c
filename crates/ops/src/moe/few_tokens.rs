//! The path for decoding: two dispatches of matrix-vector products, which read only the chosen experts.

use serde::Serialize;
use std::ops::Range;
use wgsparse_gpu::quant::SUB_BLOCK;
use wgsparse_gpu::{Call, DType, Kernel, Launch, Planner, Result, Scratch, Shader, Tensor, WeightFormat};

use super::router::{ROUTING_BINDINGS, Router, Rule, routing_trips};
use super::{Config, Formats, Microbatch, Parameter};
use crate::parts::groups::WeightBindings;
use crate::parts::matvec::{self, Product, ThreadWork, Tiling, Tilings, size_class};

const GATE_UP_TILINGS: Tilings = Tilings {
    plain: Tiling::new(4, 32, 1, 2),
    packed: [Tiling::new(4, 32, 2, 1), Tiling::new(8, 16, 4, 1)],
    software: Tiling::new(16, 8, 1, 1),
    candidates: &[
        Tiling::new(4, 32, 1, 2),
        Tiling::new(4, 32, 1, 4),
        Tiling::new(4, 32, 2, 1),
        Tiling::new(4, 32, 2, 2),
        Tiling::new(4, 32, 2, 4),
        Tiling::new(4, 32, 4, 1),
        Tiling::new(8, 16, 2, 1),
        Tiling::new(8, 16, 2, 2),
        Tiling::new(8, 16, 4, 1),
        Tiling::new(2, 64, 2, 1),
        Tiling::new(2, 64, 2, 2),
    ],
};
/// Each has a multiple of eight rows, and no more rows than threads.
const DOWN_TILINGS: Tilings = Tilings {
    plain: Tiling::new(2, 16, 4, 1),
    packed: [Tiling::new(4, 8, 2, 1), Tiling::new(2, 8, 4, 1)],
    software: Tiling::new(8, 4, 1, 1),
    candidates: &[
        Tiling::new(1, 32, 8, 1),
        Tiling::new(2, 8, 4, 1),
        Tiling::new(2, 16, 4, 1),
        Tiling::new(2, 16, 4, 3),
        Tiling::new(4, 8, 2, 1),
        Tiling::new(4, 8, 2, 3),
        Tiling::new(4, 8, 4, 1),
    ],
};
/// With fewer experts than this, a token's sums are cut into about this many splits, to fill the GPU.
const WANTED_SPLITS: usize = 8;
const MOST_DOWN_THREADS: usize = 512;
/// Up to this many tokens are bound by latency. They have kernels of their own, with less work for a thread, and
/// routing in each workgroup of gate and up costs less than a dispatch for it.
pub(super) const FEWEST_TOKENS: usize = 2;
/// With fewer bindings, the routing's would leave too few for the weights.
const LEAST_SELF_ROUTING_BINDINGS: usize = 16;

struct Matvec {
    kernel: Kernel,
    tiling: Tiling,
    bindings: WeightBindings,
}

pub(super) struct FewTokens {
    gate_up: Matvec,
    pub most_tokens: usize,
    /// Whether a call needs only its logits.
    pub routes: bool,
    hidden: Scratch,
    down: Matvec,
    splits: Splits,
    carried: Scratch,
}

/// The split-K of the down products.
#[derive(Clone, Copy, Serialize)]
struct Splits {
    #[serde(skip)]
    cols: usize,
    #[serde(rename = "expert_splits")]
    each_expert: usize,
    #[serde(rename = "splits")]
    all: usize,
}

/// The constants of both kernels.
#[derive(Clone, Copy, Serialize)]
struct Layer {
    /// Dividing by a constant k takes much less code.
    choices: usize,
    has_biases: bool,
    has_shared: bool,
}

#[derive(Serialize)]
struct GateUpConstants {
    #[serde(flatten)]
    layer: Layer,
    limit: Option<f32>,
    /// These two decide the layout of the hidden values.
    is_down_packed: bool,
    is_shared_down_packed: bool,
    can_route: bool,
    #[serde(flatten)]
    rule: Option<Rule>,
}

#[derive(Serialize)]
struct DownConstants {
    #[serde(flatten)]
    layer: Layer,
    gates_shared: bool,
    adds_residual: bool,
    #[serde(flatten)]
    splits: Splits,
}

impl Splits {
    fn new(config: &Config) -> Self {
        let Config { intermediate, top_k, .. } = *config;
        let cols =
            intermediate.div_ceil((WANTED_SPLITS / top_k).max(1)).max(1).next_multiple_of(8 * SUB_BLOCK);
        let each_expert = intermediate.div_ceil(cols).max(1);
        Self { cols, each_expert, all: top_k * each_expert + config.shared_width().div_ceil(cols) }
    }
}

/// The bindings of the routed experts' matrices, and the products on those and on the shared expert's.
/// `matrices` has each one's routed name, shared name and format; `sizes` gives rows and columns from a width.
fn plan_products(
    planner: &Planner,
    config: &Config,
    matrices: impl Fn(Formats) -> Vec<(Parameter, Parameter, WeightFormat)>,
    sizes: impl Fn(usize) -> [usize; 2],
    mut other_bindings: usize,
) -> Result<(WeightBindings, Vec<Product>)> {
    let plan = |is_shared: bool, formats, width, other_bindings| {
        let named = |(routed, shared, format): (Parameter, Parameter, _)| {
            (if is_shared { shared } else { routed }.name(), format)
        };
        let (names, formats): (Vec<_>, Vec<_>) = matrices(formats).into_iter().map(named).unzip();
        let [rows, cols] = sizes(width);
        let (name, groups) = if is_shared { ("shared", [1, 0]) } else { ("routed", [config.experts, rows]) };
        let shape = &[groups[0], rows, cols][usize::from(is_shared)..];
        let bindings =
            WeightBindings::plan_formats(planner, names[0], shape, groups, &formats, other_bindings)?
                .without_arrays();
        let (product, count) =
            (Product::new(name, bindings.matrices(&names), cols), bindings.pieces * names.len());
        Result::<_>::Ok((bindings, product, count))
    };
    let shared = config
        .shared
        .map(|shared| plan(true, shared.formats, shared.intermediate, other_bindings))
        .transpose()?;
    other_bindings += shared.as_ref().map_or(0, |(.., count)| *count);
    let (bindings, routed, _) = plan(false, config.formats, config.intermediate, other_bindings)?;
    Ok((bindings, [routed].into_iter().chain(shared.map(|(_, product, _)| product)).collect()))
}

impl FewTokens {
    pub fn plan(
        planner: &mut Planner,
        config: &Config,
        tokens: usize,
        router: Option<&Router>,
    ) -> Result<Self> {
        use Parameter::*;
        let Config { d, intermediate: i, top_k, .. } = *config;
        let layer = Layer {
            choices: top_k,
            has_biases: config.has_expert_biases,
            has_shared: config.shared.is_some(),
        };
        let biases = usize::from(layer.has_biases);
        // With more tokens planned, this path is not what tuning times.
        let class = |name, bindings: &WeightBindings, [rows, cols]: [usize; 2]| {
            (tokens == config.max_tokens)
                .then(|| format!("{} {}", bindings.class(name), size_class([tokens, rows, cols])))
        };

        let (capabilities, fills_gpu) = (planner.capabilities(), tokens > FEWEST_TOKENS);
        let has_means = capabilities.subgroup_sizes.is_some()
            && capabilities.storage_bindings >= LEAST_SELF_ROUTING_BINDINGS;
        let rule = router.map(|router| router.rule).filter(|rule| rule.ranks && has_means && !fills_gpu);
        let other_bindings = 3 + 2 * biases + rule.map_or(0, |_| ROUTING_BINDINGS);
        let matrices = |formats: Formats| vec![(Gate, SharedGate, formats.gate), (Up, SharedUp, formats.up)];
        let (bindings, products) =
            plan_products(planner, config, matrices, |width| [width, d], other_bindings)?;
        let name = "gate and up of few";
        let tiling = GATE_UP_TILINGS.choose(planner, class(name, &bindings, [i, d]), &products[0], fills_gpu);
        let shader = Shader::new(name, "moe/few_gate_up.wgsl");
        let constants = GateUpConstants {
            layer,
            limit: config.activation.limit(),
            is_down_packed: config.formats.down.is_quantized(),
            is_shared_down_packed: config.shared.is_some_and(|shared| shared.formats.down.is_quantized()),
            can_route: rule.is_some(),
            rule,
        };
        let other_trips = rule.map_or([0; 2], |_| routing_trips(planner, config));
        let work = ThreadWork { other_trips, ..ThreadWork::whole_rows(d) };
        let gate_up = Matvec {
            kernel: matvec::plan(planner, shader, constants, &products, tiling, work)?,
            tiling,
            bindings,
        };

        let matrices = |formats: Formats| vec![(Down, SharedDown, formats.down)];
        let adds_residual = config.pre_norm.is_some();
        let other_bindings = 5 + biases + usize::from(adds_residual);
        let (bindings, products) =
            plan_products(planner, config, matrices, |width| [d, width], other_bindings)?;
        let (name, splits) = ("down of few", Splits::new(config));
        let tiling = DOWN_TILINGS.choose(planner, class(name, &bindings, [d, i]), &products[0], fills_gpu);
        let most_threads = planner.capabilities().workgroup_threads.min(MOST_DOWN_THREADS);
        let ranges = splits.all.div_ceil((most_threads / (tiling.teams * tiling.team_size)).max(1));
        let shader = Shader::new(name, "moe/few_down.wgsl");
        let constants = DownConstants { layer, gates_shared: config.gates_shared(), adds_residual, splits };
        let work = ThreadWork {
            teams_per_row: splits.all.div_ceil(ranges),
            ranges,
            ..ThreadWork::whole_rows(splits.cols)
        };
        let down = Matvec {
            kernel: matvec::plan(planner, shader, constants, &products, tiling, work)?,
            tiling,
            bindings,
        };

        let hidden_cols =
            top_k * i.next_multiple_of(SUB_BLOCK) + config.shared_width().next_multiple_of(SUB_BLOCK);
        Ok(Self {
            gate_up,
            most_tokens: tokens,
            routes: rule.is_some(),
            hidden: planner.scratch("hidden", DType::F32, &[tokens, hidden_cols])?,
            down,
            splits,
            carried: planner.scratch("carried sums", DType::F32, &[tokens, d])?,
        })
    }

    pub fn add(
        &self,
        call: &mut Call,
        config: &Config,
        microbatch: &Microbatch,
        router: Option<&Router>,
        choice_weights: &Tensor,
    ) -> Result<()> {
        use Parameter::*;
        let (Config { d, intermediate, top_k, .. }, tokens) = (config, microbatch.x.rows());
        let Matvec { kernel, tiling, bindings } = &self.gate_up;
        let routed = tokens * top_k * intermediate.div_ceil(tiling.tile_rows());
        let shared = tokens * config.shared_width().div_ceil(tiling.tile_rows());
        for (experts, [w_gate, w_up]) in
            bindings.split([microbatch.required(Gate)?, microbatch.required(Up)?])?
        {
            // Later bindings read the routing that the first has stored.
            let routes = experts.start == 0 && self.routes;
            let others = if experts.start == 0 { shared + usize::from(routes) * tokens } else { 0 };
            let launch = call.launch(kernel, routed + others).param("routes", routes);
            let launch =
                router.into_iter().fold(launch, |launch, router| router.complete(launch, config, microbatch));
            self.complete(launch, config, microbatch, experts, &[GateBias, UpBias, SharedGate, SharedUp])
                .bind("x", &microbatch.x)
                .bind("w_gate", &w_gate)
                .bind("w_up", &w_up)
                .param("group_rows", *intermediate)
                .param("shared_rows", config.shared_width())
                .param("routed_workgroups", routed)
                .add()?;
        }
        let Matvec { kernel, tiling, bindings } = &self.down;
        for (experts, [w_down]) in bindings.split([microbatch.required(Down)?])? {
            let launch = call.launch(kernel, tokens * d.div_ceil(tiling.tile_rows()));
            self.complete(launch, config, microbatch, experts, &[DownBias, SharedDown])
                .bind("w_down", &w_down)
                .bind("choice_weights", choice_weights)
                .bind("carried", &self.carried)
                .bind_optional("residual", microbatch.residual.as_ref())
                .bind("y", &microbatch.y)
                .param("group_rows", *d)
                .param("width", *intermediate)
                .param("shared_width", config.shared_width())
                .param("split_cols", self.splits.cols)
                .add()?;
        }
        Ok(())
    }

    /// Adds what both kernels take, and those of `optional` that the layer has.
    fn complete<'c, 'a>(
        &'a self,
        launch: Launch<'c, 'a>,
        config: &Config,
        microbatch: &'a Microbatch,
        experts: Range<usize>,
        optional: &[Parameter],
    ) -> Launch<'c, 'a> {
        microbatch
            .bind(launch, optional)
            .bind("indices", &microbatch.indices)
            .bind("hidden", &self.hidden)
            .param("tokens", microbatch.x.rows())
            .param("d", config.d)
            .param("experts", config.experts)
            .param("first_group", experts.start)
            .param("end_group", experts.end)
    }
}
