//! Softmax over the stored entries of each row, and its gradients.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Error, Kernel, Launch, Named, Op, Operator, Planner, Result, Scratch,
    Shader, Tensor, TensorSpec, tensors,
};

use super::Layout;
use crate::parts::team::Team;

/// The entries of a vector, which a lane loads at once.
const VECTOR: usize = 8;
/// The vectors that a lane can keep in registers.
const MOST_LANE_VECTORS: usize = 8;
/// Block rows this many times the mean length get a dispatch of their own, with larger teams.
const OUTLIER_RATIO: usize = 4;
const UNBOUNDED: usize = 1 << 31;
const RELATIVE_THREADS: usize = 128;

/// What a [`Softmax`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SoftmaxConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// The stored blocks.
    pub layout: Layout,
    /// Z; 1 by default.
    pub batch: usize,
    /// The factor of `a`; 1 by default.
    pub scale: f32,
    /// Whether entries right of the diagonal are masked.
    pub causal: bool,
    /// L, the last dimension of `rel`, if calls have relative logits.
    pub rel_width: Option<usize>,
    /// Whether to plan `Softmax::record_backward` too.
    pub backward: bool,
}

impl SoftmaxConfig {
    /// A plain softmax of one batch.
    pub fn new(dtype: DType, layout: &Layout) -> Self {
        Self {
            dtype,
            layout: layout.clone(),
            batch: 1,
            scale: 1.0,
            causal: false,
            rel_width: None,
            backward: false,
        }
    }

    /// `a`, `y` and, with a `rel_width`, `rel`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        SoftmaxTensors::specs(self)
    }

    /// The tensors of the backward call, or none without `backward`: `y`, `dy`, `da` and, with a `rel_width`, `drel`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        if self.backward { SoftmaxGradients::specs(self) } else { Vec::new() }
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        if !self.scale.is_finite() {
            return Err(Error::invalid(format!("the scale must be finite, not {}", self.scale)));
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn rel_shape(&self) -> Option<[usize; 4]> {
        let [batch, heads, rows, _] = self.layout.dense_shape(self.batch);
        self.rel_width.map(|width| [batch, heads, rows, width])
    }

    fn is_relative(&self) -> bool {
        self.rel_width.is_some_and(|width| width > 0)
    }
}

tensors! {
    /// The tensors of `Softmax::record`.
    pub struct SoftmaxTensors<'a>(config: &SoftmaxConfig) {
        /// The sparse logits.
        pub a: &'a Tensor = TensorSpec::input(config.dtype, &config.layout.sparse_shape(config.batch)),
        /// The sparse output.
        pub y: &'a Tensor = a.as_output(),
        /// Relative logits, `[Z, H, rows, L]`, exactly when the plan has a `rel_width`.
        pub rel: Option<&'a Tensor> = config.rel_shape().map(|shape| TensorSpec::input(config.dtype, &shape)),
    }
}

tensors! {
    /// The tensors of `Softmax::record_backward`.
    pub struct SoftmaxGradients<'a>(config: &SoftmaxConfig) {
        /// The forward output.
        pub y: &'a Tensor = TensorSpec::input(config.dtype, &config.layout.sparse_shape(config.batch)),
        /// Its gradient.
        pub dy: &'a Tensor = y.clone(),
        /// Output: the gradient of `a`.
        pub da: &'a Tensor = y.as_output(),
        /// Output: the gradient of `rel`, exactly when the plan has a `rel_width`.
        pub drel: Option<&'a Tensor> =
            config.rel_shape().map(|shape| TensorSpec::output(config.dtype, &shape)),
    }
}

/// `y = softmax(scale·a + rel[z, h, m, L − 1 − m + n])` over the stored entries `n` of each row `m`.
///
/// Masked entries are zero, and so is a row with nothing left or only −∞. With `q = y·(dy − Σ y·dy)`, the gradients
/// are `da = scale·q`, and `drel = q` at each entry's index.
///
/// ```
/// use wgsparse::blocksparse::{Layout, Softmax, SoftmaxConfig, SoftmaxTensors};
/// use wgsparse::{Context, ContextOptions, DType};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let layout = Layout::causal(16, 4)?;
/// let mut config = SoftmaxConfig::new(DType::F16, &layout);
/// config.causal = true;
/// let softmax = Softmax::new(&context, &config)?;
///
/// let a = context.zeros(DType::F16, &layout.sparse_shape(1))?;
/// let y = context.zeros(DType::F16, &layout.sparse_shape(1))?;
/// context.submit(|encoder| softmax.record(encoder, &SoftmaxTensors { a: &a, rel: None, y: &y }))?;
/// assert_eq!(context.download(&y)?.to_f32()[16..19], [0.5, 0.5, 0.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub type Softmax = Op<SoftmaxKernels>;

/// The kernels of a [`Softmax`].
pub struct SoftmaxKernels {
    /// Absent when all block rows are equally long, which spares the kernel a dependent load.
    block_rows: Option<Scratch>,
    columns: Option<Scratch>,
    passes: Vec<Pass>,
    relative_gradient: Option<RelativeGradient>,
}

/// The kernels for block rows of about one length.
struct Pass {
    groups: usize,
    forward: Kernel,
    backward: Option<Kernel>,
}

struct RelativeGradient {
    kernel: Kernel,
    starts: Scratch,
    means: Scratch,
}

/// The compile-time parameters of the softmax and its gradient.
#[derive(Clone, Copy, Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    block: usize,
    /// The vectors that each lane keeps in registers, or zero if the row is too long for that.
    lane_vectors: usize,
    is_batched: bool,
    /// Whether all block rows are equally long.
    is_regular: bool,
    is_causal: bool,
    is_relative: bool,
    is_scale_positive: bool,
}

#[derive(Serialize)]
struct RelativeConstants {
    block: usize,
    threads: usize,
}

/// The built-in team for rows of `vectors`: two vectors a lane in one or two subgroups, and four in more.
fn default_team(vectors: usize, least_threads: usize) -> Team {
    let wanted = vectors.div_ceil(4).max(vectors.div_ceil(2).min(2 * Team::SUBGROUP_LANES));
    let Team { lanes, .. } = Team::covering(vectors, wanted.clamp(Team::SUBGROUP_LANES, Team::MOST_LANES));
    Team {
        lanes,
        threads: if lanes < Team::SUBGROUP_LANES { least_threads.max(64) } else { Team::MOST_LANES },
    }
}

fn choose_team(planner: &mut Planner, block: usize, vectors: usize) -> Team {
    let widest = Team::covering(vectors, Team::MOST_LANES).lanes;
    let least_threads = planner.capabilities().subgroup_sizes.as_ref().map_or(1, |sizes| *sizes.end());
    let lanes = [widest, widest / 2, widest / 4, widest / 8, widest / 16].into_iter();
    let teams = lanes.flat_map(|lanes| [64, 128, 256].map(|threads| Team { lanes, threads }));
    let fits = |team: &Team| {
        team.lanes * MOST_LANE_VECTORS >= vectors && team.threads >= team.lanes.max(least_threads)
    };
    let class = format!("blocksparse softmax block={block} row<={}", vectors.next_power_of_two() * VECTOR);
    planner.choose(class, default_team(vectors, least_threads), teams.filter(fits))
}

impl Operator for SoftmaxKernels {
    const NAME: &'static str = "blocksparse-softmax";
    type Config = SoftmaxConfig;
    type Tensors<'a> = SoftmaxTensors<'a>;

    fn dtype(config: &SoftmaxConfig) -> DType {
        config.dtype
    }

    fn validate(config: &SoftmaxConfig) -> Result<()> {
        config.validate()
    }

    fn signature(config: &SoftmaxConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors())
    }

    fn plan(planner: &mut Planner, config: &SoftmaxConfig) -> Result<Self> {
        let Layout { sparsity, tables } = &config.layout;
        let (rows, block) = (&sparsity.by_row, sparsity.block);
        let pieces = planner.pieces("a", &config.layout.sparse_shape(config.batch))?;
        let rel_pieces = config.rel_shape().map_or(Ok(1), |shape| planner.pieces("rel", &shape))?;
        let relative = config.is_relative();
        let (sign, magnitude) = split_scale(config.scale);

        let mut order = rows.longest_first(1);
        order.truncate(rows.occupied());
        let regular = rows.longest() * rows.count() == sparsity.stored();
        let describe =
            |&line: &usize| [rows.span(line).start, rows.span(line).len(), line, 0].map(|word| word as u32);
        let block_rows = (!regular)
            .then(|| planner.table(tables, "block rows", || order.iter().flat_map(describe).collect()))
            .transpose()?;
        let columns =
            (config.causal || relative).then(|| config.layout.indices_table(planner, false)).transpose()?;

        let outlier_length = (OUTLIER_RATIO * rows.typical()).max(Team::SUBGROUP_LANES * VECTOR / block);
        let outliers = order.partition_point(|&line| rows.span(line).len() > outlier_length);
        let mut passes = Vec::new();
        for lines in [0..outliers, outliers..order.len()].into_iter().filter(|lines| !lines.is_empty()) {
            let longest = rows.span(order[lines.start]).len();
            let vectors = longest * block / VECTOR;
            let team = choose_team(planner, block, vectors);
            let trips = vectors.div_ceil(team.lanes);
            let lane_vectors = if trips <= MOST_LANE_VECTORS { trips } else { 0 };
            let teams = config.batch * lines.len() * block;
            let groups = team.groups(teams);
            // Sizes that the kernel has no use for are round numbers, so that it can fix them.
            let has_spare_teams =
                groups * team.threads > teams * team.lanes || groups > planner.capabilities().grid_width;
            let line_bound = if has_spare_teams { lines.len() } else { UNBOUNDED };
            let constants = Constants {
                team,
                block,
                lane_vectors,
                is_batched: config.batch > 1,
                is_regular: regular,
                is_causal: config.causal,
                is_relative: relative,
                is_scale_positive: sign > 0.0,
            };
            let shader = |name, path| {
                Shader::new(name, path)
                    .constants(constants)
                    .param("batch", config.batch)
                    .param("head_lines", if config.causal || relative { sparsity.rows } else { 1 })
                    .param("all_lines", if relative { rows.count() } else { 0 })
                    .param("stored", config.layout.batch_stride(config.batch))
                    .param("first_line", lines.start)
                    .param("lines", line_bound)
                    .param("length", if regular { longest } else { 0 })
                    .param("rel_width", config.rel_width.unwrap_or(0))
                    .param("sign", sign)
                    .param("magnitude", magnitude)
                    .fixing(["a", "y", "dy", "da"].map(|name| (name, block)))
                    .spanning("y", pieces)
                    .detail(format_args!("{team} a row, {lane_vectors} vectors held"))
            };
            let forward = shader("softmax", "blocksparse/softmax.wgsl");
            let forward = planner.kernel(forward.spanning("a", pieces).spanning("rel", rel_pieces))?;
            let backward = shader("softmax gradient", "blocksparse/softmax_gradient.wgsl");
            let backward = backward.spanning("dy", pieces).spanning("da", pieces);
            let backward = config.backward.then(|| planner.kernel(backward)).transpose()?;
            for kernel in backward.iter().chain([&forward]) {
                planner.check_loops(
                    kernel,
                    &[trips],
                    format_args!("a row of {} entries", longest * block),
                )?;
            }
            passes.push(Pass { groups, forward, backward });
        }

        let relative_gradient = if config.backward && relative {
            let shader = Shader::new("relative gradient", "blocksparse/relative_gradient.wgsl")
                .constants(RelativeConstants { block, threads: RELATIVE_THREADS })
                .param("head_lines", sparsity.rows)
                .param("all_lines", rows.count())
                .param("stored", sparsity.stored())
                .param("rel_width", config.rel_width.unwrap_or(0));
            let shader = shader.spanning("y", pieces).spanning("dy", pieces).spanning("drel", rel_pieces);
            Some(RelativeGradient {
                kernel: planner.kernel(shader)?,
                starts: planner.table(tables, "block row starts", || rows.starts.clone())?,
                means: planner.scratch("row means", DType::F32, &[config.batch * rows.count() * block])?,
            })
        } else {
            None
        };
        Ok(Self { block_rows, columns, passes, relative_gradient })
    }

    fn dispatch(&self, _: &SoftmaxConfig, call: &mut Call, tensors: &SoftmaxTensors) -> Result<()> {
        self.passes.iter().try_for_each(|pass| self.launch(call, pass, &pass.forward).bind_all(tensors).add())
    }
}

impl Differentiable for SoftmaxKernels {
    type Gradients<'a> = SoftmaxGradients<'a>;

    fn backward_signature(config: &SoftmaxConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients())
    }

    fn dispatch_backward(
        &self,
        _: &SoftmaxConfig,
        call: &mut Call,
        tensors: &SoftmaxGradients,
    ) -> Result<()> {
        let means = self.relative_gradient.as_ref().map(|gradient| &*gradient.means);
        for pass in &self.passes {
            let launch = self.launch(call, pass, pass.backward.as_ref().expect("it was planned"));
            launch.bind_all(tensors).bind_optional("means", means).add()?;
        }
        if let (Some(gradient), Some(drel)) = (&self.relative_gradient, tensors.drel) {
            let vectors = drel.rows() * drel.cols().div_ceil(VECTOR);
            call.launch(&gradient.kernel, vectors.div_ceil(RELATIVE_THREADS))
                .bind_optional("columns", self.columns.as_deref())
                .bind("starts", &gradient.starts)
                .bind("means", &gradient.means)
                .bind_all(tensors)
                .param("vectors", vectors)
                .add()?;
        }
        Ok(())
    }
}

impl SoftmaxKernels {
    fn launch<'c, 'a>(&'a self, call: &'c mut Call, pass: &Pass, kernel: &'a Kernel) -> Launch<'c, 'a> {
        call.launch(kernel, pass.groups)
            .bind_optional("block_rows", self.block_rows.as_deref())
            .bind_optional("columns", self.columns.as_deref())
    }
}

/// A sign and a magnitude that is never zero, so that a masked entry's −∞ survives the scaling.
fn split_scale(scale: f32) -> (f32, f32) {
    if scale.is_normal() { (scale.signum(), scale.abs()) } else { (0.0, 1.0) }
}
