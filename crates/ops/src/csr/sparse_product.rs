//! `c = S·b` or `c = Sᵀ·b`, where S is the pattern with its values: `spmm`, and the dense gradients.

use wgsparse_gpu::{Call, DType, Kernel, Planner, Result, Scratch, Shader, Tensor};

use super::gather::Gather;
use super::pattern::{Segments, UNIT};
use super::sizes::{Pieces, Sizes};
use crate::parts::long_sums::Promotion;
use crate::parts::team::Team;

pub(super) struct SparseProduct {
    kernel: Kernel,
    team: Team,
    strips: usize,
    segments: Segments,
    indices: Scratch,
    entries: Option<Scratch>,
    join: Option<Join>,
}

struct Join {
    kernel: Kernel,
    team: Team,
    partials: Scratch,
}

impl SparseProduct {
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
        let (b_pieces, c_pieces) = if transposed {
            (pieces.of_rows, pieces.of_columns)
        } else {
            (pieces.of_columns, pieces.of_rows)
        };
        let partials = (segments.slots > 0)
            .then(|| planner.scratch("partial sums", DType::F32, &[batch, segments.slots, k]))
            .transpose()?;
        let spanning = |shader: Shader| {
            shader.spanning("c", c_pieces).spanning("partials", partials.as_ref().map_or(1, Scratch::pieces))
        };

        let (dtype, longest) = (planner.dtype(), pattern.sparsity.lines(transposed).longest());
        let trips = longest.min(length).div_ceil(gather.slices * gather.group);
        let shader = Shader::new(name, "csr/spmm.wgsl")
            .constants(Promotion::of(dtype, trips, gather.group))
            .with("team", team)
            .with("gather", gather)
            .with("is_batched", batch > 1)
            .with("ragged", !k.is_multiple_of(per_chunk))
            .with("transposed", transposed)
            .with("split", partials.is_some())
            .spanning("values", pieces.values)
            .spanning("b", b_pieces)
            .detail(gather);
        let kernel = planner.kernel(spanning(shader))?;
        // An aligned walk starts before its segment.
        planner.check_loops(&kernel, &[trips + 1], format_args!("a sum of {longest} terms"))?;
        let mut join = None;
        if let Some(partials) = partials.clone() {
            let team = Team::covering(segments.most_parts.div_ceil(8), Team::MOST_LANES);
            let trips = segments.most_parts.div_ceil(team.lanes);
            let shader = Shader::new("join long rows", "csr/spmm_join.wgsl")
                .with("team", team)
                .constants(Promotion::of(dtype, trips, 1));
            let kernel = planner.kernel(spanning(shader))?;
            planner.check_loops(&kernel, &[trips], format_args!("a sum of {longest} terms"))?;
            join = Some(Join { kernel, team, partials });
        }
        let indices = pattern.indices_table(planner, transposed)?;
        let entries = transposed.then(|| pattern.entries_table(planner)).transpose()?;
        let strips = k.div_ceil(per_chunk * gather.across * gather.chunks);
        Ok(Self { kernel, team, strips, segments, indices, entries, join })
    }

    pub fn add(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        let (batch, lines, k) = (c.shape()[0], c.shape()[1], c.cols());
        let (segments, strips) = (&self.segments, self.strips);
        let teams = batch * strips * segments.count;
        call.launch(&self.kernel, self.team.groups(teams))
            .bind("segments", &segments.table)
            .bind("indices", &self.indices)
            .bind_optional("entries", self.entries.as_deref())
            .bind("values", values)
            .bind("b", b)
            .bind("c", c)
            .bind_optional("partials", self.join.as_ref().map(|join| &*join.partials))
            .param("teams", teams)
            .param("segments", segments.count)
            .param("strips", strips)
            .param("lines", lines)
            .param("slots", segments.slots)
            .param("n", b.shape()[1])
            .param("k", k)
            .add()?;
        let Some(join) = &self.join else { return Ok(()) };
        let teams = batch * segments.join_count * k.div_ceil(UNIT);
        call.launch(&join.kernel, join.team.groups(teams))
            .bind("joins", &segments.joins)
            .bind("partials", &join.partials)
            .bind("c", c)
            .param("teams", teams)
            .param("joins", segments.join_count)
            .param("lines", lines)
            .param("slots", segments.slots)
            .param("k", k)
            .add()
    }
}
