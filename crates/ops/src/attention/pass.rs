//! One walking kernel, with the join of its slices.

use std::f64::consts::LOG2_E;
use wgsparse_gpu::{Call, Kernel, Launch, Planner, Result, Scratch, Shader, Tables};

use super::role::Role;
use super::schedule::{SHORTEST_SLICE, Schedule, Tiles};
use super::tiling::Tiling;
use super::{AttentionConfig, AttentionGradients};
use crate::parts::team::Team;

/// The sizes of scale that a kernel applies within its exponentials; see `HIDDEN` in `parts/weights.wgsl`.
const PLAIN_SCALES: [f64; 2] = [1e-18, 1e30];
/// Calls smaller than the planned one may have partial sums of this share of the tensors' memory.
const SPARE_SHARE: usize = 32;
/// The threads that share the slices of one column, where a tile has few lines.
const JOIN_SHARERS: usize = 8;

/// Gives a launch all of a call's tensors, of which its kernel takes those that it declares.
pub(super) type Bind<'f, 'a> = dyn for<'c> Fn(Launch<'c, 'a>) -> Launch<'c, 'a> + 'f;

pub(super) struct Pass {
    role: Role,
    pub tiling: Tiling,
    walks: Walks,
    kernel: Kernel,
    /// Absent if no call has sliced walks.
    join: Option<(Kernel, Team)>,
}

/// How a kernel's work is divided.
#[derive(Clone)]
struct Walks {
    fill: usize,
    workgroup_tiles: usize,
    other_sharing: usize,
    /// The most others that one workgroup walks over.
    longest: usize,
    /// With a layout.
    listed: Option<(Schedule, Scratch)>,
    /// The lines of partial sums that it may store, and the quads of one.
    room: usize,
    line_quads: usize,
}

/// Lets each of a kernel's tensors span the bindings that it does in the largest call.
pub(super) fn spanning(shader: Shader, planner: &Planner, config: &AttentionConfig) -> Result<Shader> {
    let specs = config.tensors(config.max_queries, config.max_keys);
    let mut specs = AttentionGradients::specs(&specs);
    // WGSL reserves the name `do`.
    specs
        .iter_mut()
        .filter(|spec| spec.name == AttentionGradients::NAMES.d_o)
        .for_each(|spec| spec.name = "d_o");
    planner.spanning(shader, &specs)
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
        let tiles = Tiles::new(config, role.by_keys(), tiling.rows, [queries, config.max_keys]);
        let line_quads = role.results().len() * head_size / 4 + 1;
        let (schedule, listed) = match &config.layout {
            Some(layout) => {
                let (schedule, words) = tiles.listed_schedule(&layout.sparsity, fill)?;
                (schedule, Some((schedule, planner.table(&Tables::default(), "layout", || words)?)))
            }
            None => (tiles.even_schedule(fill, usize::MAX), None),
        };
        let mut room = tiles.matrices * schedule.slots * tiles.lines();
        if listed.is_none() && config.max_queries > 1 && schedule.longest >= 2 * SHORTEST_SLICE {
            let rows =
                config.batch * (config.heads * config.max_queries + config.key_heads * config.max_keys);
            let spare_bytes = rows.saturating_mul(2 * head_size * dtype.size()) / SPARE_SHARE;
            room = room.max((spare_bytes / (16 * line_quads)).min(fill * tiling.rows));
        }
        // A smaller call may cut its walks into fewer slices, by this factor at most.
        let longest = schedule.longest.min((16 * schedule.longest / schedule.slices).max(2 * SHORTEST_SLICE));
        let (workgroup_tiles, other_sharing) =
            (tiling.workgroup_tiles(planner.capabilities()), tiles.other_sharing);
        let walks = Walks { fill, workgroup_tiles, other_sharing, longest, listed, room, line_quads };
        Self::with_walks(planner, config, role, tiling, walks)
    }

    /// The same walks, in a role with the same results.
    pub fn in_role(&self, planner: &mut Planner, config: &AttentionConfig, role: Role) -> Result<Self> {
        Self::with_walks(planner, config, role, self.tiling, self.walks.clone())
    }

    fn with_walks(
        planner: &mut Planner,
        config: &AttentionConfig,
        role: Role,
        tiling: Tiling,
        walks: Walks,
    ) -> Result<Self> {
        let (head_size, scale) = (config.head_size, config.score_scale());
        let magnitude = scale.abs().clamp(PLAIN_SCALES[0], PLAIN_SCALES[1]);
        let factor = scale / magnitude;
        let most_walks = if role == Role::Forward { tiling.most_forward_walks(config.dtype) } else { 1 };
        let shader = |name, path| {
            let shader = Shader::new(name, path)
                .with("head_size", head_size)
                .with("block", config.layout.as_ref().map_or(0, |layout| layout.block()))
                .with("results", role.results())
                .with("operands_are", tiling.operands_are(config.dtype))
                .with("measures", role == Role::Dq)
                .with("is_careful", role == Role::CarefulDq)
                .param("key_heads", config.key_heads)
                .param("scale", scale as f32)
                .param("factor", factor as f32)
                .param("magnitude", magnitude as f32)
                .param("rate", (magnitude * LOG2_E) as f32);
            spanning(shader, planner, config)
        };
        let walk = shader(role.name(), role.path())?
            .with("by_keys", role.by_keys())
            .with("other_sharing", walks.other_sharing)
            .with("scorings", role.scorings())
            .with("others", role.others())
            .with("most_walks", most_walks)
            .with("has_factor", factor != 1.0);
        let walk = tiling.complete(walk, planner.capabilities(), head_size);
        let column_lanes = (head_size / 8).next_power_of_two();
        let sharers = if tiling.rows <= 16 { JOIN_SHARERS } else { 1 };
        let team = Team::covering(column_lanes * sharers, Team::MOST_LANES / 2);
        let join =
            shader("attention join", "attention/join.wgsl")?.with("team", team).with("apart", column_lanes);
        let kernel = planner.kernel(walk)?;
        let steps = most_walks * (walks.longest / tiling.step + 2);
        planner.check_loops(&kernel, &[steps; 2], format_args!("attention over {} lines", walks.longest))?;
        let join = (walks.room > 0).then(|| planner.kernel(join)).transpose()?.map(|kernel| (kernel, team));
        Ok(Self { role, tiling, walks, kernel, join })
    }

    /// What it needs of `partials`.
    pub fn partial_quads(&self) -> usize {
        self.walks.room * self.walks.line_quads
    }

    /// Adds its dispatches for these M and N.
    pub fn launch<'a>(
        &'a self,
        call: &mut Call,
        config: &AttentionConfig,
        sizes: [usize; 2],
        bind: &Bind<'_, 'a>,
    ) -> Result<()> {
        let tiles = Tiles::new(config, self.role.by_keys(), self.tiling.rows, sizes);
        let (schedule, table) = match &self.walks.listed {
            Some((schedule, table)) => (*schedule, Some(&**table)),
            None => (tiles.even_schedule(self.walks.fill, self.walks.room), None),
        };
        let params = [
            ("own_count", tiles.own_count),
            ("other_count", tiles.other_count),
            ("own_sharing", tiles.own_sharing),
            ("packs", tiles.packs),
            ("pack_heads", tiles.pack_heads),
            ("span", tiles.span),
            ("head_tiles", tiles.head_tiles),
            ("matrix_packs", tiles.matrix_packs),
            ("matrices", tiles.matrices),
            ("below", tiles.below),
            ("above", tiles.above),
            ("band", schedule.band),
            ("items", schedule.items),
            ("joins", schedule.joins),
            ("slots", schedule.slots),
            ("slices", schedule.slices),
        ];
        let joined_lines = tiles.matrices * schedule.joins * tiles.lines();
        let join = self.join.as_ref().map(|(kernel, team)| (kernel, team.groups(joined_lines)));
        for (kernel, groups) in
            [(&self.kernel, tiles.matrices * schedule.items.div_ceil(self.walks.workgroup_tiles))]
                .into_iter()
                .chain(join)
        {
            let launch = bind(call.launch(kernel, groups).bind_optional("table", table));
            params.iter().fold(launch, |launch, &(name, value)| launch.param(name, value)).add()?;
        }
        Ok(())
    }
}
