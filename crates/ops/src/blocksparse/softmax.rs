//! Softmax over the stored entries of each row, and its gradients.

use super::Layout;
use crate::parts::team::Team;
use crate::{checked_call, operator, planned_backward};
use wgsparse_gpu::{
    Call, Context, DType, Error, Kernel, Launch, Plan, Planner, PreparedCall, Result, Scratch, Shader,
    Tensor, TensorSpec,
};

/// The entries that a lane loads at once.
const UNIT: usize = 8;
/// The units that a lane can keep in registers.
const MOST_HELD: usize = 8;
/// Block rows this many times the mean length get a dispatch of their own, with larger teams.
const OUTLIER_RATIO: usize = 4;
const UNBOUNDED: usize = 1 << 31;
const RELATIVE_THREADS: usize = 128;

/// What a [`Softmax`] is planned for.
#[derive(Clone, Debug)]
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
    /// Whether to plan [`Softmax::record_backward`] too.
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
        let a = TensorSpec::input("a", self.dtype, &self.layout.sparse_shape(self.batch));
        let (y, rel) =
            (a.as_output("y"), self.rel_shape().map(|shape| TensorSpec::input("rel", self.dtype, &shape)));
        [a, y].into_iter().chain(rel).collect()
    }

    /// The tensors of the backward call, or none without `backward`: `y`, `dy`, `da` and, with a `rel_width`, `drel`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        let forward = self.tensors();
        let ([a, y, rel @ ..], true) = (&forward[..], self.backward) else { return Vec::new() };
        let drel = rel.iter().map(|rel| rel.as_output("drel"));
        [y.as_input("y"), y.as_input("dy"), a.as_output("da")].into_iter().chain(drel).collect()
    }

    pub fn validate(&self) -> Result<()> {
        if !self.scale.is_finite() {
            return Err(Error::invalid(format!("the scale must be finite, not {}", self.scale)));
        }
        Ok(())
    }

    pub(crate) fn rel_shape(&self) -> Option<[usize; 4]> {
        let [batch, heads, rows, _] = self.layout.dense_shape(self.batch);
        self.rel_width.map(|width| [batch, heads, rows, width])
    }

    fn is_relative(&self) -> bool {
        self.rel_width.is_some_and(|width| width > 0)
    }
}

/// The tensors of [`Softmax::record`].
#[derive(Clone, Copy, Debug)]
pub struct SoftmaxTensors<'a> {
    /// The sparse logits.
    pub a: &'a Tensor,
    /// Relative logits, `[Z, H, rows, L]`, exactly when the plan has a `rel_width`.
    pub rel: Option<&'a Tensor>,
    /// The sparse output.
    pub y: &'a Tensor,
}

/// The tensors of [`Softmax::record_backward`].
#[derive(Clone, Copy, Debug)]
pub struct SoftmaxGradients<'a> {
    /// The forward output.
    pub y: &'a Tensor,
    /// Its gradient.
    pub dy: &'a Tensor,
    /// Output: the gradient of `a`.
    pub da: &'a Tensor,
    /// Output: the gradient of `rel`, exactly when the plan has a `rel_width`.
    pub drel: Option<&'a Tensor>,
}

/// `y = softmax(scale·a + rel[z, h, m, L − 1 − m + n])` over the stored entries `n` of each row `m`.
///
/// Masked entries are zero, and so is a row with nothing left or only −∞.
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
pub struct Softmax {
    context: Context,
    config: SoftmaxConfig,
    plan: Plan,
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

operator!(Softmax, SoftmaxConfig);

/// The built-in team for rows of `units`: two units a lane in one or two subgroups, and four in more.
fn default_team(units: usize, least_threads: usize) -> Team {
    let wanted = units.div_ceil(4).max(units.div_ceil(2).min(2 * Team::SUBGROUP_LANES));
    let Team { lanes, .. } = Team::covering(units, wanted.clamp(Team::SUBGROUP_LANES, Team::MOST_LANES));
    Team {
        lanes,
        threads: if lanes < Team::SUBGROUP_LANES { least_threads.max(64) } else { Team::MOST_LANES },
    }
}

fn choose_team(planner: &mut Planner, block: usize, units: usize) -> Team {
    let widest = Team::covering(units, Team::MOST_LANES).lanes;
    let least_threads = planner.capabilities().subgroup_sizes.as_ref().map_or(1, |sizes| *sizes.end());
    let lanes = [widest, widest / 2, widest / 4, widest / 8, widest / 16].into_iter();
    let teams = lanes.flat_map(|lanes| [64, 128, 256].map(|threads| Team { lanes, threads }));
    let fits = |team: &Team| team.lanes * MOST_HELD >= units && team.threads >= team.lanes.max(least_threads);
    let class = format!("blocksparse softmax block={block} row<={}", units.next_power_of_two() * UNIT);
    planner.choose(class, default_team(units, least_threads), teams.filter(fits))
}

impl Softmax {
    fn design(planner: &mut Planner, config: &SoftmaxConfig) -> Result<Self> {
        config.validate()?;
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

        let outlier_length = (OUTLIER_RATIO * rows.typical()).max(Team::SUBGROUP_LANES * UNIT / block);
        let outliers = order.partition_point(|&line| rows.span(line).len() > outlier_length);
        let mut passes = Vec::new();
        for lines in [0..outliers, outliers..order.len()].into_iter().filter(|lines| !lines.is_empty()) {
            let longest = rows.span(order[lines.start]).len();
            let units = longest * block / UNIT;
            let team = choose_team(planner, block, units);
            let turns = units.div_ceil(team.lanes);
            planner.check_loops(3 * (turns + 1), format_args!("a row of {} entries", longest * block))?;
            let held = if turns <= MOST_HELD { turns } else { 0 };
            let teams = config.batch * lines.len() * block;
            let groups = team.groups(teams);
            // Sizes that the kernel has no use for are round numbers, so that it can fix them.
            let has_spare_teams =
                groups * team.threads > teams * team.lanes || groups > planner.capabilities().grid_width;
            let line_bound = if has_spare_teams { lines.len() } else { UNBOUNDED };
            let shader = |name, path| {
                Shader::new(name, path)
                    .with("block", block)
                    .with("team", team)
                    .with("held", held)
                    .with("is_batched", config.batch > 1)
                    .with("regular", regular)
                    .with("causal", config.causal)
                    .with("relative", relative)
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
                    .detail(format_args!("{team} a row, {held} units held"))
            };
            let forward = shader("softmax", "blocksparse/softmax.wgsl").with("positive", sign > 0.0);
            let forward = planner.kernel(forward.spanning("a", pieces).spanning("rel", rel_pieces))?;
            let backward = shader("softmax gradient", "blocksparse/softmax_gradient.wgsl");
            let backward = backward.spanning("dy", pieces).spanning("da", pieces);
            let backward = config.backward.then(|| planner.kernel(backward)).transpose()?;
            passes.push(Pass { groups, forward, backward });
        }

        let relative_gradient = if config.backward && relative {
            let shader = Shader::new("relative gradient", "blocksparse/relative_gradient.wgsl")
                .with("block", block)
                .with("threads", RELATIVE_THREADS)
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
        let (context, config, plan) = (planner.context().clone(), config.clone(), planner.plan());
        Ok(Self { context, config, plan, block_rows, columns, passes, relative_gradient })
    }

    /// Records the softmax.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &SoftmaxTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &SoftmaxTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records the gradients: with `q = y·(dy − Σ y·dy)`, `da = scale·q`, and `drel = q` at each entry's index.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &SoftmaxGradients,
    ) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &SoftmaxGradients) -> Result<PreparedCall> {
        self.call_backward(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &SoftmaxTensors { a, rel, y }: &SoftmaxTensors) -> Result<Call> {
        self.check_relative("rel", rel)?;
        let mut call = checked_call(&self.context, &self.config.tensors(), [Some(a), Some(y), rel])?;
        for pass in &self.passes {
            self.launch(&mut call, pass, &pass.forward)
                .bind("a", a)
                .bind_optional("rel", rel)
                .bind("y", y)
                .add()?;
        }
        Ok(call)
    }

    pub fn call_backward(&self, &SoftmaxGradients { y, dy, da, drel }: &SoftmaxGradients) -> Result<Call> {
        planned_backward(self.config.backward.then_some(()))?;
        self.check_relative("drel", drel)?;
        let mut call =
            checked_call(&self.context, &self.config.gradients(), [Some(y), Some(dy), Some(da), drel])?;
        let means = self.relative_gradient.as_ref().map(|gradient| &*gradient.means);
        for pass in &self.passes {
            let launch = self.launch(&mut call, pass, planned_backward(pass.backward.as_ref())?);
            launch.bind("y", y).bind("dy", dy).bind("da", da).bind_optional("means", means).add()?;
        }
        if let (Some(gradient), Some(drel)) = (&self.relative_gradient, drel) {
            let units = drel.rows() * drel.cols().div_ceil(UNIT);
            call.launch(&gradient.kernel, units.div_ceil(RELATIVE_THREADS))
                .bind_optional("columns", self.columns.as_deref())
                .bind("starts", &gradient.starts)
                .bind("means", &gradient.means)
                .bind("y", y)
                .bind("dy", dy)
                .bind("drel", drel)
                .param("units", units)
                .add()?;
        }
        Ok(call)
    }

    /// Fails unless the call and the plan agree on having `rel` or `drel`.
    fn check_relative(&self, name: &str, tensor: Option<&Tensor>) -> Result<()> {
        match (tensor, self.config.rel_width) {
            (Some(_), None) => Err(Error::tensor(name, "is given, but the plan has no `rel_width`")),
            (None, Some(_)) => Err(Error::tensor(name, "is missing, but the plan has a `rel_width`")),
            _ => Ok(()),
        }
    }

    fn launch<'a>(&'a self, call: &'a mut Call, pass: &Pass, kernel: &'a Kernel) -> Launch<'a> {
        call.launch(kernel, pass.groups)
            .bind_optional("block_rows", self.block_rows.as_deref())
            .bind_optional("columns", self.columns.as_deref())
    }
}

/// A sign and a magnitude that is never zero, so that a masked entry's −∞ survives the scaling.
fn split_scale(scale: f32) -> (f32, f32) {
    if scale.is_normal() { (scale.signum(), scale.abs()) } else { (0.0, 1.0) }
}
