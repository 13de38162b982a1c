//! The two products that the CSR operators and their gradients are made of.

use super::pattern::{Pattern, Segments, UNIT};
use crate::gpu::{Call, Kernel, Planner, Scratch, Shader};
use crate::ops::team::Team;
use crate::{DType, Result, Tensor};

/// About the threads that a large GPU runs at once.
const DEVICE_THREADS: usize = 1 << 17;

/// The sizes of a product with a pattern of M × N.
#[derive(Clone, Copy)]
pub(crate) struct Sizes<'a> {
    pub pattern: &'a Pattern,
    pub batch: usize,
    pub k: usize,
}

impl Sizes<'_> {
    pub fn values(self) -> [usize; 2] {
        [self.batch, self.pattern.nnz()]
    }

    /// A dense tensor with a row for each row of the pattern.
    pub fn of_rows(self) -> [usize; 3] {
        [self.batch, self.pattern.shape()[0], self.k]
    }

    /// A dense tensor with a row for each column of the pattern.
    pub fn of_columns(self) -> [usize; 3] {
        [self.batch, self.pattern.shape()[1], self.k]
    }

    /// Fails on a tensor that is too large, by the operator's names for the three kinds above.
    pub(super) fn pieces(
        self,
        planner: &Planner,
        [values, of_rows, of_columns]: [&str; 3],
    ) -> Result<Pieces> {
        Ok(Pieces {
            values: planner.pieces(values, &self.values())?,
            of_rows: planner.pieces(of_rows, &self.of_rows())?,
            of_columns: planner.pieces(of_columns, &self.of_columns())?,
        })
    }
}

/// The bindings that each kind of tensor spans.
#[derive(Clone, Copy)]
pub(super) struct Pieces {
    values: usize,
    of_rows: usize,
    of_columns: usize,
}

/// Compilation is most of a software driver's time, so it gets only the general loops.
fn unrolls(planner: &Planner) -> bool {
    !planner.capabilities().software
}

/// `values = a·bᵀ` at the stored entries.
pub(super) struct SampledProduct {
    kernel: Kernel,
    team: Team,
    rows: Scratch,
    indices: Scratch,
}

impl SampledProduct {
    pub fn plan(planner: &mut Planner, name: &'static str, sizes: Sizes, pieces: Pieces) -> Result<Self> {
        let units = sizes.k.div_ceil(UNIT);
        // Few entries leave the device idle unless more lanes share each sum.
        let few = sizes.batch * sizes.pattern.nnz() / UNIT * Team::MOST_LANES <= DEVICE_THREADS;
        let team =
            Team::covering(units.div_ceil(2), if few { Team::MOST_LANES } else { Team::SUBGROUP_LANES });
        planner.check_loops(units.div_ceil(team.lanes) + 3, format_args!("K = {}", sizes.k))?;
        let shader = Shader::new(name, "csr/sddmm.wgsl")
            .with("team", team)
            .with("unrolled", unrolls(planner))
            .with("ragged", !sizes.k.is_multiple_of(UNIT))
            .spanning("a", pieces.of_rows)
            .spanning("b", pieces.of_columns)
            .spanning("values", pieces.values)
            .detail(format_args!("{team} for {UNIT} entries"));
        Ok(Self {
            kernel: planner.kernel(shader)?,
            team,
            rows: sizes.pattern.rows_table(planner)?,
            indices: sizes.pattern.indices_table(planner, false)?,
        })
    }

    pub fn add(&self, call: &mut Call, a: &Tensor, b: &Tensor, values: &Tensor) -> Result<()> {
        let units = values.cols().div_ceil(UNIT);
        let teams = values.rows() * units;
        call.launch(&self.kernel, self.team.groups(teams))
            .bind("rows", &self.rows)
            .bind("indices", &self.indices)
            .bind("a", a)
            .bind("b", b)
            .bind("values", values)
            .param("teams", teams)
            .param("units", units)
            .param("nnz", values.cols())
            .param("m", a.shape()[1])
            .param("n", b.shape()[1])
            .param("k", a.cols())
            .add()
    }
}

/// `c = S·b` or `c = Sᵀ·b`, where S is the pattern with its values.
pub(super) struct SparseProduct {
    kernel: Kernel,
    team: Team,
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

/// The most entries that one thread sums: about its even share of the work, which bounds the scratch too.
fn segment_length(entries: usize, threads_per_entry: usize) -> usize {
    (entries.saturating_mul(threads_per_entry) / DEVICE_THREADS).clamp(64, 8192).next_power_of_two()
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
        let units = k.div_ceil(UNIT);
        let team = Team::covering(units, Team::SUBGROUP_LANES);
        let length = segment_length(pattern.nnz(), batch * units);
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

        let shader = Shader::new(name, "csr/spmm.wgsl")
            .with("team", team)
            .with("unrolled", unrolls(planner))
            .with("ragged", !k.is_multiple_of(UNIT))
            .with("transposed", transposed)
            .with("split", partials.is_some())
            .spanning("values", pieces.values)
            .spanning("b", b_pieces)
            .detail(format_args!("{team} for up to {length} entries"));
        let kernel = planner.kernel(spanning(shader))?;
        let mut join = None;
        if let Some(partials) = partials.clone() {
            let team = Team::covering(segments.most_parts.div_ceil(8), Team::MOST_LANES);
            let shader = Shader::new("join long rows", "csr/spmm_join.wgsl").with("team", team);
            join = Some(Join { kernel: planner.kernel(spanning(shader))?, team, partials });
        }
        let indices = pattern.indices_table(planner, transposed)?;
        let entries = transposed.then(|| pattern.entries_table(planner)).transpose()?;
        Ok(Self { kernel, team, segments, indices, entries, join })
    }

    pub fn add(&self, call: &mut Call, values: &Tensor, b: &Tensor, c: &Tensor) -> Result<()> {
        let (batch, lines, k) = (c.shape()[0], c.shape()[1], c.cols());
        let segments = &self.segments;
        let strips = k.div_ceil(UNIT * self.team.lanes);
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
