//! `values = a·bᵀ`, with a sum of its own for each stored entry.

use serde::Serialize;
use std::fmt;
use wgsparse_gpu::{Call, Kernel, Planner, Reachable, Result, Scratch, Shader, Tensor};

use crate::csr::pattern::TILE_ENTRIES;
use crate::csr::sizes::{DEVICE_THREADS, Pieces, Sizes};
use crate::parts::gemm::coarse;
use crate::parts::long_sums::Promotion;
use crate::parts::team::Team;

/// Each stores two of a tile's entries.
const LEAST_LANES: usize = TILE_ENTRIES / 2;
/// Eight lanes read a whole cache line.
const REORDERED_TEAM: Team = Team { lanes: 8, threads: 512 };

pub(crate) struct EntrySddmm {
    kernel: Kernel,
    team: Team,
    order: Option<Scratch>,
    rows: Scratch,
    indices: Scratch,
}

#[derive(Clone, Copy, Serialize)]
struct Sample {
    #[serde(flatten)]
    team: Team,
    /// Whether a workgroup takes its tiles from many rows and few columns, and so finds `b` in its core's cache.
    is_reordered: bool,
    /// Whether a tile within one row has a loop of its own.
    has_row_loop: bool,
}

/// The compile-time parameters of `shaders/csr/sddmm.wgsl`.
#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    sample: Sample,
    #[serde(flatten)]
    promotion: Promotion,
    is_batched: bool,
    /// Whether K ends within a chunk.
    is_ragged: bool,
}

/// Tuning files store this text.
impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [reordered, row_loop] =
            [(self.is_reordered, ", tiled"), (self.has_row_loop, ", with a row loop")]
                .map(|(applies, words)| if applies { words } else { "" });
        write!(f, "{} for {TILE_ENTRIES} entries{reordered}{row_loop}", self.team)
    }
}

impl Sample {
    fn plain(lanes: usize) -> Self {
        let team = Team::covering(lanes.max(LEAST_LANES), Team::MOST_LANES);
        Self { team, is_reordered: false, has_row_loop: team.lanes >= Team::SUBGROUP_LANES }
    }

    fn choose(planner: &mut Planner, sizes: Sizes) -> Self {
        let (pattern, chunks) = (sizes.pattern, sizes.k.div_ceil(planner.dtype().per_chunk()));
        let (capabilities, typical) = (planner.capabilities(), pattern.sparsity.by_row.typical());
        let (entries, cols) = (sizes.batch * pattern.nnz(), pattern.shape()[1]);
        let team =
            Team { threads: REORDERED_TEAM.threads.min(capabilities.workgroup_threads), ..REORDERED_TEAM };
        let reordered = Self { team, is_reordered: true, has_row_loop: true };
        let built_in = match () {
            // Few entries leave the device idle unless more lanes share each sum.
            () if entries / TILE_ENTRIES * Team::SUBGROUP_LANES <= DEVICE_THREADS => {
                Self::plain(chunks.div_ceil(2))
            }
            // Then a workgroup reads each row of `b` about twice or more.
            () if chunks >= 32 && 16 * typical >= cols => reordered,
            () if chunks >= 64 && cols > 1 << 14 => Self::plain(32),
            // Rows of `b` that come from memory are best read in whole cache lines.
            () if chunks <= 16 && typical >= 4 * TILE_ENTRIES => Self::plain(4),
            () => Self::plain(chunks.min(8)),
        };
        // Compilation is most of a software driver's time.
        if capabilities.software {
            return Self { has_row_loop: false, ..Self::plain(built_in.team.lanes) };
        }
        let choices: Vec<_> = [4, 8, 16, 32, 64].map(Self::plain).into_iter().chain([reordered]).collect();
        let toggled = choices.iter().map(|&sample| Self { has_row_loop: !sample.has_row_loop, ..sample });
        let candidates: Vec<_> = choices.iter().copied().chain(toggled).collect();
        let class = format!(
            "csr sddmm {}x{} row={} of {}",
            coarse(entries),
            coarse(sizes.k),
            coarse(typical),
            coarse(cols)
        );
        let reachable = Reachable { family: format!("csr sddmm {}", planner.dtype()), choices };
        planner.choose_by_rules(class, built_in, reachable, candidates)
    }
}

impl EntrySddmm {
    pub fn plan(planner: &mut Planner, name: &'static str, sizes: Sizes, pieces: Pieces) -> Result<Self> {
        let sample = Sample::choose(planner, sizes);
        let (team, per_chunk) = (sample.team, planner.dtype().per_chunk());
        let trips = sizes.k.div_ceil(per_chunk * team.lanes);
        let shader = Shader::new(name, "csr/sddmm.wgsl")
            .constants(Constants {
                sample,
                promotion: Promotion::of(planner.dtype(), trips, per_chunk),
                is_batched: sizes.batch > 1,
                is_ragged: !sizes.k.is_multiple_of(per_chunk),
            })
            .spanning("a", pieces.of_rows)
            .spanning("b", pieces.of_columns)
            .spanning("values", pieces.values)
            .detail(sample);
        let order =
            sample.is_reordered.then(|| sizes.pattern.order_table(planner, team.threads / team.lanes));
        let kernel = planner.kernel(shader)?;
        planner.check_loops(&kernel, &[trips], format_args!("K = {}", sizes.k))?;
        Ok(Self {
            kernel,
            team,
            order: order.transpose()?,
            rows: sizes.pattern.rows_table(planner)?,
            indices: sizes.pattern.indices_table(planner, false)?,
        })
    }

    pub fn add(&self, call: &mut Call, a: &Tensor, b: &Tensor, values: &Tensor) -> Result<()> {
        let tiles = values.cols().div_ceil(TILE_ENTRIES);
        let teams = values.rows() * tiles;
        call.launch(&self.kernel, self.team.groups(teams))
            .bind_optional("order", self.order.as_deref())
            .bind("rows", &self.rows)
            .bind("indices", &self.indices)
            .bind("a", a)
            .bind("b", b)
            .bind("values", values)
            .param("teams", teams)
            .param("tiles", tiles)
            .param("nnz", values.cols())
            .param("m", a.shape()[1])
            .param("n", b.shape()[1])
            .param("k", a.cols())
            .add()
    }
}
