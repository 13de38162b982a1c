//! One product as the loop in registers sees it: which teams can take it, and which do.

use std::fmt;
use wgsparse_gpu::{Capabilities, DType, Planner, Reachable, distinct};

use super::rules::{Work, neighbours};
use super::{MatmulConfig, Mode, tables};
use crate::blocksparse::sparse_result::count_patches;
use crate::parts::THROUGH_SMEM;
use crate::parts::gemm::{Operands, Teams, coarse};
use crate::parts::long_sums::longest_matrix_sum;
use crate::parts::sparsity::{Lines, Sparsity};

/// `sdd` counts as clustered if, in groups of this many rows, the block columns in use are this full.
const CLUSTER_ROWS: usize = 256;
const CLUSTER_FILL: f64 = 0.4;
const TABLE_ENTRY_BYTES: usize = 16;
/// A strip starts where every load and store of it is aligned.
const STRIP_ALIGNMENT: usize = 8;

/// A gradient's has another mode than its operator.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub config: &'a MatmulConfig,
    pub mode: Mode,
    pub operands: Operands,
}

#[derive(Clone, Copy)]
enum Loop {
    Smem,
    Registers(Teams),
}

/// Tuning files store this text.
impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Smem => f.write_str(THROUGH_SMEM),
            Self::Registers(teams) => teams.fmt(f),
        }
    }
}

impl Product<'_> {
    pub fn sparsity(&self) -> &Sparsity {
        &self.config.layout.sparsity
    }

    pub fn is_by_column(&self) -> bool {
        match self.mode {
            Mode::Sdd => true,
            Mode::Dsd => self.operands.left_mn_major,
            Mode::Dds => self.operands.right_mn_major,
        }
    }

    /// The block lines that tiles lie on.
    pub fn lines(&self) -> &Lines {
        self.sparsity().lines(self.is_by_column())
    }

    /// Turns (rows, columns) of the result into (across the block lines, along the free dimension), and back.
    pub fn oriented(&self, [one, other]: [usize; 2]) -> [usize; 2] {
        if self.mode == Mode::Dds { [other, one] } else { [one, other] }
    }

    /// The teams and their workgroups in x, y and z, or `None` where the loop through shared memory is to take the product.
    pub fn choose(&self, planner: &mut Planner) -> Option<(Teams, [u32; 3])> {
        let (config, capabilities) = (self.config, planner.capabilities().clone());
        let is_empty = config.batch == 0 || config.size == 0 || self.sparsity().stored() == 0;
        // Compilation is most of a software driver's time, so there every problem shares one tile through shared memory.
        if is_empty
            || capabilities.software
            || !Teams::are_possible(&capabilities, config.dtype, self.operands)
        {
            return None;
        }
        let work = self.work();
        let (best, wins) = work.teams();
        let usable = |teams| {
            let teams = self.narrowed(teams);
            self.grid(&capabilities, teams).map(|_| Loop::Registers(teams))
        };
        let (mode, orientation) = (self.mode, self.operands.orientation());
        let Work { block, elements, terms, .. } = work;
        let reachable = Reachable {
            family: format!("{mode} {orientation} {}", config.dtype),
            choices: distinct(work.all_teams()).into_iter().filter_map(usable).chain([Loop::Smem]).collect(),
        };
        let chosen = planner.choose_by_rules(
            format!("blocksparse {mode} {orientation} loop block={block} {elements}x{terms}"),
            usable(best).filter(|_| wins).unwrap_or(Loop::Smem),
            reachable,
            [best].into_iter().chain(neighbours(best)).filter_map(usable).chain([Loop::Smem]),
        );
        let Loop::Registers(teams) = chosen else { return None };
        Some((teams, self.grid(&capabilities, teams)?))
    }

    /// Of the longest sum.
    pub fn terms(&self) -> usize {
        if self.mode == Mode::Sdd { self.config.size } else { self.lines().longest() * self.sparsity().block }
    }

    fn work(&self) -> Work {
        let (&MatmulConfig { batch, size, dtype, .. }, sparsity) = (self.config, self.sparsity());
        let (block, lines, is_sdd) = (sparsity.block, self.lines(), self.mode == Mode::Sdd);
        let (elements, terms) = match is_sdd {
            true => (sparsity.stored() * block * block, size.max(16)),
            false => (lines.count() * block * size, lines.longest() * block),
        };
        let height = (CLUSTER_ROWS / block).min(sparsity.rows);
        let fill = || sparsity.stored() as f64 / (count_patches(sparsity, [height, 1]) * height) as f64;
        Work {
            mode: self.mode,
            dtype,
            block,
            elements: coarse(batch * elements),
            terms: coarse(terms),
            column_rows: coarse(lines.typical()) * block,
            is_clustered: is_sdd && fill() >= CLUSTER_FILL,
        }
    }

    /// With no more tiles side by side than fit the free dimension.
    fn narrowed(&self, teams: Teams) -> Teams {
        if self.mode == Mode::Sdd {
            return Teams { swizzle: 1, tiles: [teams.tiles[0] * teams.tiles[1], 1], ..teams };
        }
        let ([_, strip], [parts, strips]) =
            (self.oriented([teams.block_m, teams.block_n]), self.oriented(teams.tiles));
        let most = 1 << (self.config.size / strip.max(1)).max(1).ilog2();
        let fewer = strips.min(most);
        Teams {
            tiles: self.oriented([parts * strips / fewer, fewer]),
            swizzle: teams.swizzle.min(most / fewer),
            ..teams
        }
    }

    /// What the workgroups that run together cover of the free dimension.
    fn swizzled_size(&self, teams: Teams) -> usize {
        self.oriented([teams.block_m * teams.tiles[0], teams.block_n * teams.tiles[1]])[1] * teams.swizzle
    }

    /// Whether the last of those reach past the free dimension.
    pub fn overlaps(&self, teams: Teams) -> bool {
        self.mode != Mode::Sdd && !self.config.size.is_multiple_of(self.swizzled_size(teams))
    }

    /// The workgroups in x, y and z, if these teams can take the product.
    fn grid(&self, capabilities: &Capabilities, teams: Teams) -> Option<[u32; 3]> {
        let (&MatmulConfig { batch, size, dtype, .. }, sparsity) = (self.config, self.sparsity());
        let (Teams { block_m: rows, block_n: cols, block_k, split_k, tiles: [down, across], .. }, block) =
            (teams, sparsity.block);
        if !teams.fit(capabilities, dtype) {
            return None;
        }
        let (grid, is_whole, entries) = if self.mode == Mode::Sdd {
            let stacks = tables::count_stacks(sparsity, rows.div_ceil(block));
            let tiles = stacks * block.div_ceil(rows) * block.div_ceil(cols);
            let is_whole = cols <= block && size.is_multiple_of(block_k);
            ([tiles.div_ceil(down * across), 1, batch], is_whole, stacks * rows.div_ceil(block))
        } else {
            let ([part, strip], [parts, _]) = (self.oriented([rows, cols]), self.oriented(teams.tiles));
            let extent = self.lines().count() / sparsity.heads * block;
            let rounds = size.div_ceil(self.swizzled_size(teams));
            let grid = [extent.div_ceil(part * parts) * teams.swizzle, rounds, batch * sparsity.heads];
            let is_whole = part <= block
                && block_k <= block
                && strip <= size
                && size.is_multiple_of(STRIP_ALIGNMENT.min(strip));
            let firsts = (self.lines().count() + sparsity.heads * parts) * split_k;
            (grid, is_whole, firsts + sparsity.stored() * block / block_k)
        };
        let fits = is_whole
            && grid.iter().all(|&side| side <= capabilities.grid_width)
            && TABLE_ENTRY_BYTES * entries < capabilities.binding_bytes / 2
            && (dtype == DType::F32 || self.terms().div_ceil(split_k) <= longest_matrix_sum(dtype));
        fits.then(|| grid.map(|side| side as u32))
    }
}
