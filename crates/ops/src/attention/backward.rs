//! The backward pass. `o` and `lse` are rounded, so it takes only estimates from them, and corrects those as it goes.

use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader};

use super::AttentionConfig;
use super::constants::{Shared, TeamConstants};
use super::pass::{Bind, Pass, spanning};
use super::role::Role;
use super::rules::{Family, Problem};
use super::tiling::MainLoop;
use crate::parts::team::Team;

/// The widest head whose dk and dv one thread can sum at once.
const WIDEST_JOINT_HEAD: usize = 128;
/// The query rows whose dq is judged together; see `statistics.wgsl`.
const ROW_BLOCK: usize = 64;

pub(super) struct Backward {
    estimate: (Kernel, Team),
    dq: Pass,
    correction: Kernel,
    /// Those that take the corrected statistics.
    passes: Vec<Pass>,
    dsinks: Option<(Kernel, Team)>,
    statistics: Scratch,
}

/// Where the parts of `statistics` start, in chunks, and where the last one ends.
fn statistics_parts(config: &AttentionConfig, queries: usize) -> [usize; 4] {
    let (offsets, pairs) = (config.batch * config.key_heads, row_blocks(config, queries, 2));
    let errors = offsets + 2 * pairs;
    [offsets, offsets + pairs, errors, errors + row_blocks(config, queries, ROW_BLOCK)]
}

fn row_blocks(config: &AttentionConfig, queries: usize, rows: usize) -> usize {
    config.batch * config.heads * queries.div_ceil(rows)
}

impl Backward {
    pub fn plan(planner: &mut Planner, config: &AttentionConfig, family: Family) -> Result<Self> {
        let AttentionConfig { batch, heads, key_heads, head_size, max_queries, .. } = *config;
        let tiling = Problem::new(config, family, Role::Dq, max_queries).choose(planner)?;
        // A large score must have the same bits in every kernel, so they all multiply on dq's units.
        let family = if tiling.main_loop == MainLoop::Fma { Family::Fma } else { family };
        // Both at once would take a binding more than a browser has.
        let is_joint = family != Family::Fma && head_size <= WIDEST_JOINT_HEAD;
        let roles: &[_] = if is_joint { &[Role::DkAndDv] } else { &[Role::Dk, Role::Dv] };

        let row_kernel = |planner: &mut Planner, name, path, team: Team| {
            let shader = Shader::new(name, path)
                .constants(TeamConstants::new(Shared::new(config, Role::Dq, tiling), team))
                .param("heads", batch * heads)
                .param("key_heads", key_heads)
                .param("sharing", config.sharing())
                .param("scale", config.score_scale() as f32)
                .param("magnitude", config.factor_and_magnitude()[1] as f32);
            planner.kernel(spanning(shader, planner, config)?)
        };
        let team = Team::covering(head_size / 8, Team::MOST_LANES);
        let estimate = row_kernel(planner, "attention estimate", "attention/estimate.wgsl", team)?;
        let dq = Pass::plan(planner, config, Role::Dq, tiling, max_queries)?;
        let whole_workgroup = Team::covering(Team::MOST_LANES, Team::MOST_LANES);
        let correction =
            row_kernel(planner, "attention correction", "attention/correction.wgsl", whole_workgroup)?;
        let mut passes = vec![dq.in_role(planner, config, Role::CarefulDq)?];
        for &role in roles {
            let tiling = Problem::new(config, family, role, max_queries).choose(planner)?;
            passes.push(Pass::plan(planner, config, role, tiling, max_queries)?);
        }
        let dsinks = config.has_sinks.then(|| {
            let blocks = batch * max_queries.div_ceil(ROW_BLOCK);
            let team = Team::covering(blocks, Team::MOST_LANES);
            let kernel = row_kernel(planner, "attention dsinks", "attention/dsinks.wgsl", team)?;
            planner.check_loops(&kernel, &[blocks.div_ceil(team.lanes)], "the gradient of the sinks")?;
            Result::<_>::Ok((kernel, team))
        });
        let dsinks = dsinks.transpose()?;
        let [.., chunks] = statistics_parts(config, max_queries);
        let statistics = planner.scratch("statistics", DType::I32, &[4 * chunks.max(1)])?;
        Ok(Self { estimate: (estimate, team), dq, correction, passes, dsinks, statistics })
    }

    /// What it needs of `partials`. The first dq kernel leaves a chunk for each row there, after its partial sums.
    pub fn partial_chunks(&self, config: &AttentionConfig) -> usize {
        let for_dq = self.dq.partial_chunks() + row_blocks(config, config.max_queries, 1);
        self.passes.iter().map(Pass::partial_chunks).fold(for_dq, usize::max)
    }

    /// Adds its dispatches for these M and N.
    pub fn launch<'a>(
        &'a self,
        call: &mut Call,
        config: &AttentionConfig,
        sizes @ [queries, keys]: [usize; 2],
        bind: &Bind<'_, 'a>,
    ) -> Result<()> {
        let [first_offset, first_max, first_error, _] = statistics_parts(config, queries);
        let bind: &Bind<'_, 'a> = &|launch| {
            bind(launch)
                .bind("statistics", &self.statistics)
                .param("queries", queries)
                .param("first_offset", first_offset)
                .param("first_max", first_max)
                .param("first_error", first_error)
                .param("first_measure", self.dq.partial_chunks())
        };
        let (estimate, team) = &self.estimate;
        bind(call.launch(estimate, team.groups(row_blocks(config, queries, 2)))).add()?;
        self.dq.launch(call, config, sizes, bind)?;
        let of_rows = row_blocks(config, queries, ROW_BLOCK);
        if of_rows > 0 {
            let of_keys = config.batch * config.key_heads * keys.div_ceil(ROW_BLOCK);
            bind(call.launch(&self.correction, of_rows.max(of_keys))).param("keys", keys).add()?;
        }
        if let Some((kernel, team)) = &self.dsinks {
            bind(call.launch(kernel, team.groups(config.heads))).add()?;
        }
        self.passes.iter().try_for_each(|pass| pass.launch(call, config, sizes, bind))
    }
}
