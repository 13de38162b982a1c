//! One kernel that loops over columns, with the kernel that reduces its splits.

use std::f64::consts::LOG2_E;
use wgsparse_gpu::{Call, Kernel, Launch, Planner, Result, Scratch, Shader, Tables};

use super::constants::{LoopConstants, Shared, TeamConstants};
use super::role::Role;
use super::schedule::{Fill, Schedule, Tiles};
use super::tiling::{MainLoop, Tiling};
use super::{AttentionConfig, AttentionGradients};
use crate::parts::team::Team;

/// Calls smaller than the planned one may have partial sums of this share of the tensors' memory.
const SPARE_SHARE: usize = 32;
/// The threads that share the splits of eight elements, where a tile has few rows.
const REDUCE_SHARERS: usize = 16;

/// Gives a launch all of a call's tensors, of which its kernel takes those that it declares.
pub(super) type Bind<'f, 'a> = dyn for<'c> Fn(Launch<'c, 'a>) -> Launch<'c, 'a> + 'f;

pub(super) struct Pass {
    role: Role,
    tiling: Tiling,
    division: Division,
    kernel: Kernel,
    /// Absent if no call has split tiles.
    reduce: Option<(Kernel, Team)>,
}

/// How a kernel's work is divided.
#[derive(Clone)]
struct Division {
    fill: Fill,
    always_reduces: bool,
    col_heads: usize,
    /// The most columns that one workgroup takes.
    longest: usize,
    /// With a layout.
    listed: Option<(Schedule, Scratch)>,
    /// The rows of partial sums that it may store, and the chunks of one.
    room: usize,
    row_chunks: usize,
}

/// Lets each of a kernel's tensors span the bindings that it does in the largest call.
pub(super) fn spanning(shader: Shader, planner: &Planner, config: &AttentionConfig) -> Result<Shader> {
    let specs = config.tensors(config.max_queries, config.max_keys);
    let mut specs = AttentionGradients::specs(config, &specs);
    // WGSL reserves the name `do`.
    specs
        .iter_mut()
        .filter(|spec| spec.name == AttentionGradients::NAMES.d_o)
        .for_each(|spec| spec.name = "d_o");
    planner.spanning(shader, &specs)
}

/// Whether a kernel's results would pass the device's bindings, as they may with a mask or sinks under WebGPU's limits.
fn lacks_bindings(planner: &Planner, config: &AttentionConfig, role: Role) -> bool {
    // `lengths`, `lse` and `sinks`, or else `statistics`.
    let own = if role == Role::Forward { 2 + usize::from(config.has_sinks) } else { 1 };
    let masks = usize::from(config.layout.is_some()) + usize::from(config.mask.is_some());
    let tensors = role.row_tensors().len() + role.col_tensors().len() + role.results().len();
    // The last is `partials`.
    tensors + own + masks + 1 > planner.capabilities().storage_bindings
}

impl Pass {
    /// For calls that mostly have `queries` rows.
    pub fn plan(
        planner: &mut Planner,
        config: &AttentionConfig,
        role: Role,
        tiling: Tiling,
        queries: usize,
    ) -> Result<Self> {
        let AttentionConfig { dtype, head_size, .. } = *config;
        let fill = tiling.fill(planner.capabilities());
        let always_reduces = tiling.main_loop == MainLoop::Fma && lacks_bindings(planner, config, role);
        let tiles = Tiles::new(config, role.by_keys(), tiling.block_m, [queries, config.max_keys])
            .always_reducing(always_reduces);
        let row_chunks = role.results().len() * head_size / 4 + 1;
        let (schedule, listed) = match &config.layout {
            Some(layout) => {
                let (schedule, words) = tiles.listed_schedule(&layout.sparsity, fill.items)?;
                (schedule, Some((schedule, planner.table(&Tables::default(), "layout", || words)?)))
            }
            None => (tiles.even_schedule(fill, usize::MAX), None),
        };
        let mut room = tiles.matrices * schedule.slots * tiles.rows();
        if listed.is_none() && config.max_queries > 1 && schedule.longest > fill.longest_unsplit {
            let rows =
                config.batch * (config.heads * config.max_queries + config.key_heads * config.max_keys);
            let spare_bytes = rows.saturating_mul(2 * head_size * dtype.size()) / SPARE_SHARE;
            room = room.max((spare_bytes / (16 * row_chunks)).min(fill.items * tiling.block_m));
        }
        if always_reduces {
            // A call with fewer rows may have tiles of several heads, and the last of those need not be full.
            let heads = config.batch * config.key_heads * tiles.row_heads;
            room = room.max(heads * tiles.row_count.next_multiple_of(tiling.block_m));
        }
        // A smaller call may cut its tiles into fewer splits, by this factor at most.
        let longest =
            schedule.longest.min((16 * schedule.longest / schedule.splits).max(fill.longest_unsplit + 1));
        let division =
            Division { fill, always_reduces, col_heads: tiles.col_heads, longest, listed, room, row_chunks };
        Self::with_division(planner, config, role, tiling, division)
    }

    /// The same division, in a role with the same results.
    pub fn in_role(&self, planner: &mut Planner, config: &AttentionConfig, role: Role) -> Result<Self> {
        Self::with_division(planner, config, role, self.tiling, self.division.clone())
    }

    fn with_division(
        planner: &mut Planner,
        config: &AttentionConfig,
        role: Role,
        tiling: Tiling,
        division: Division,
    ) -> Result<Self> {
        let (scale, [factor, magnitude]) = (config.score_scale(), config.factor_and_magnitude());
        let cap = config.softcap.unwrap_or(1.0);
        let shader = |name, path| {
            let shader = Shader::new(name, path)
                .param("key_heads", config.key_heads)
                .param("scale", scale as f32)
                .param("factor", factor as f32)
                .param("magnitude", magnitude as f32)
                .param("cap", cap)
                .param("inverse_cap", cap.recip())
                .param("rate", (magnitude * LOG2_E) as f32);
            spanning(shader, planner, config)
        };
        let constants = LoopConstants::new(
            planner.capabilities(),
            config,
            role,
            tiling,
            division.col_heads,
            division.always_reduces,
        );
        let main = shader(role.name(), role.path())?.constants(constants).detail(tiling);
        let shared = Shared::new(config, role, tiling);
        let sharers = if tiling.block_m <= 16 { REDUCE_SHARERS } else { 1 };
        let team = Team::covering(shared.head_threads() * sharers, Team::MOST_LANES);
        let reduce =
            shader("attention reduce", "attention/reduce.wgsl")?.constants(TeamConstants::new(shared, team));
        let kernel = planner.kernel(main)?;
        let steps = tiling.most_passes(role, config.dtype) * (division.longest / tiling.block_n + 2);
        planner.check_loops(
            &kernel,
            &[steps; 2],
            format_args!("attention over {} positions", division.longest),
        )?;
        let reduce =
            (division.room > 0).then(|| planner.kernel(reduce)).transpose()?.map(|kernel| (kernel, team));
        Ok(Self { role, tiling, division, kernel, reduce })
    }

    /// What it needs of `partials`.
    pub fn partial_chunks(&self) -> usize {
        self.division.room * self.division.row_chunks
    }

    /// Adds its dispatches for these M and N.
    pub fn launch<'a>(
        &'a self,
        call: &mut Call,
        config: &AttentionConfig,
        sizes: [usize; 2],
        bind: &Bind<'_, 'a>,
    ) -> Result<()> {
        let tiles = Tiles::new(config, self.role.by_keys(), self.tiling.block_m, sizes)
            .always_reducing(self.division.always_reduces);
        let (schedule, table) = match &self.division.listed {
            Some((schedule, table)) => (*schedule, Some(&**table)),
            None => (tiles.even_schedule(self.division.fill, self.division.room), None),
        };
        let params = [
            ("row_count", tiles.row_count),
            ("col_count", tiles.col_count),
            ("row_heads", tiles.row_heads),
            ("packs", tiles.packs),
            ("pack_heads", tiles.pack_heads),
            ("span", tiles.span),
            ("head_tiles", tiles.head_tiles),
            ("matrix_packs", tiles.matrix_packs),
            ("matrices", tiles.matrices),
            ("below", tiles.below),
            ("above", tiles.above),
            ("swizzle", schedule.swizzle),
            ("items", schedule.items),
            ("split_tiles", schedule.split_tiles),
            ("slots", schedule.slots),
            ("splits", schedule.splits),
            ("fold", schedule.fold),
        ];
        let split_rows = tiles.matrices * schedule.split_tiles * tiles.rows();
        let reduce = self.reduce.as_ref().map(|(kernel, team)| (kernel, team.groups(split_rows)));
        for (kernel, groups) in
            [(&self.kernel, tiles.matrices * schedule.items.div_ceil(self.tiling.workgroup_tiles()))]
                .into_iter()
                .chain(reduce)
        {
            let launch = bind(call.launch(kernel, groups).bind_optional("table", table));
            params.iter().fold(launch, |launch, &(name, value)| launch.param(name, value)).add()?;
        }
        Ok(())
    }
}
