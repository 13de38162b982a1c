//! `c = S·b` or `c = Sᵀ·b`, in which each entry gathers its row of `b`.

use serde::Serialize;
use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::gather::Gather;
use crate::csr::pattern::Segments;
use crate::csr::sizes::{Pieces, Sizes};
use crate::parts::long_sums::Promotion;
use crate::parts::team::Team;

/// The columns that one team of `shaders/csr/spmm_reduce.wgsl` owns.
const REDUCTION_COLUMNS: usize = 8;

pub(crate) struct EntrySpmm {
    kernel: Kernel,
    team: Team,
    tiles: usize,
    segments: Segments,
    indices: Scratch,
    entries: Option<Scratch>,
    reduction: Option<Reduction>,
}

/// Adds up the segments of long lines.
struct Reduction {
    kernel: Kernel,
    team: Team,
    partials: Scratch,
}

/// The compile-time parameters of `shaders/csr/spmm.wgsl`.
#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    team: Team,
    #[serde(flatten)]
    gather: Gather,
    #[serde(flatten)]
    promotion: Promotion,
    is_batched: bool,
    /// Whether K ends within a chunk.
    is_ragged: bool,
    is_transposed: bool,
    has_partials: bool,
}

#[derive(Serialize)]
struct ReductionConstants {
    #[serde(flatten)]
    team: Team,
    #[serde(flatten)]
    promotion: Promotion,
}

impl EntrySpmm {
    pub fn plan(
        planner: &mut Planner,
        name: &'static str,
        sizes: Sizes,
        pieces: Pieces,
        transposed: bool,
    ) -> Result<Self> {
        let Sizes { pattern, batch, k } = sizes;
        let gather = Gather::choose(planner, sizes, transposed);
        let (team, per_chunk) = (gather.team(), planner.dtype().per_chunk());
        let length = gather.segment_length(sizes, planner.dtype(), transposed);
        let segments = pattern.segments(planner, transposed, length)?;
        let [b_pieces, c_pieces] = pieces.of_spmm(transposed);
        let partials = (segments.slots > 0)
            .then(|| planner.scratch("partial sums", DType::F32, &[batch, segments.slots, k]))
            .transpose()?;
        let spanning = |shader: Shader| {
            shader.spanning("c", c_pieces).spanning("partials", partials.as_ref().map_or(1, Scratch::pieces))
        };

        let (dtype, longest) = (planner.dtype(), pattern.sparsity.lines(transposed).longest());
        let trips = longest.min(length).div_ceil(gather.splits * gather.step_entries);
        let shader = Shader::new(name, "csr/spmm.wgsl")
            .constants(Constants {
                team,
                gather,
                promotion: Promotion::of(dtype, trips, gather.step_entries),
                is_batched: batch > 1,
                is_ragged: !k.is_multiple_of(per_chunk),
                is_transposed: transposed,
                has_partials: partials.is_some(),
            })
            .spanning("values", pieces.values)
            .spanning("b", b_pieces)
            .detail(gather);
        let kernel = planner.kernel(spanning(shader))?;
        // An aligned loop starts before its segment.
        planner.check_loops(&kernel, &[trips + 1], format_args!("a sum of {longest} terms"))?;
        let mut reduction = None;
        if let Some(partials) = partials.clone() {
            let team = Team::covering(segments.most_segments.div_ceil(8), Team::MOST_LANES);
            let trips = segments.most_segments.div_ceil(team.lanes);
            let shader = Shader::new("reduce long rows", "csr/spmm_reduce.wgsl")
                .constants(ReductionConstants { team, promotion: Promotion::of(dtype, trips, 1) });
            let kernel = planner.kernel(spanning(shader))?;
            planner.check_loops(&kernel, &[trips], format_args!("a sum of {longest} terms"))?;
            reduction = Some(Reduction { kernel, team, partials });
        }
        let indices = pattern.indices_table(planner, transposed)?;
        let entries = transposed.then(|| pattern.entries_table(planner)).transpose()?;
        let tiles = k.div_ceil(per_chunk * gather.tile_lanes * gather.lane_chunks);
        Ok(Self { kernel, team, tiles, segments, indices, entries, reduction })
    }

    pub fn add(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        let (batch, lines, k) = (c.shape()[0], c.shape()[1], c.cols());
        let (segments, tiles) = (&self.segments, self.tiles);
        let teams = batch * tiles * segments.count;
        call.launch(&self.kernel, self.team.groups(teams))
            .bind("segments", &segments.table)
            .bind("indices", &self.indices)
            .bind_optional("entries", self.entries.as_deref())
            .bind("values", values)
            .bind("b", b)
            .bind("c", c)
            .bind_optional("partials", self.reduction.as_ref().map(|reduction| &*reduction.partials))
            .param("teams", teams)
            .param("segments", segments.count)
            .param("tiles", tiles)
            .param("lines", lines)
            .param("slots", segments.slots)
            .param("n", b.shape()[1])
            .param("k", k)
            .add()?;
        let Some(reduction) = &self.reduction else { return Ok(()) };
        let teams = batch * segments.long_line_count * k.div_ceil(REDUCTION_COLUMNS);
        call.launch(&reduction.kernel, reduction.team.groups(teams))
            .bind("long_lines", &segments.long_lines)
            .bind("partials", &reduction.partials)
            .bind("c", c)
            .param("teams", teams)
            .param("long_lines", segments.long_line_count)
            .param("lines", lines)
            .param("slots", segments.slots)
            .param("k", k)
            .add()
    }
}
