//! A tile's shape, and the layout of workgroup memory that follows from it.

use serde::Serialize;
use std::fmt;

use super::Operands;
use crate::DType;
use crate::gpu::Capabilities;

/// A thread keeps its sums and prefetched chunks in registers; past these counts they would spill.
const MOST_SUMS: usize = 128;
const MOST_PREFETCHED_CHUNKS: usize = 20;
/// A wider handover would cost more workgroup memory than it saves in barriers.
const WIDEST_HANDOVER: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Tiling {
    pub rows: usize,
    pub cols: usize,
    /// The k that one step stages.
    pub depth: usize,
    /// Subgroups down and across the tile; threads in the FMA loop.
    pub grid: [usize; 2],
    /// The fragment's side; absent for the FMA loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fragment: Option<usize>,
    pub staging: Staging,
    /// The fewest rows that a short tile is multiplied as. Each halving adds a copy of the loop.
    pub least_rows: usize,
}

/// How the matrix loop overlaps its loads and its products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Staging {
    /// Whether a step's last fragments are held in registers, to hide the latency of the next one's first.
    pub holds_fragments: bool,
    /// Whether short tiles take steps of twice the depth, where the stage has room.
    pub deepens: bool,
}

impl Staging {
    pub const PLAIN: Self = Self { holds_fragments: false, deepens: false };
    pub const HOLDING: Self = Self { holds_fragments: true, ..Self::PLAIN };
    pub const DEEPENING: Self = Self { deepens: true, ..Self::PLAIN };
}

/// One operand's share of a step, as `shaders/gemm/staging.wgsl` describes.
#[derive(Serialize)]
struct Panel {
    name: &'static str,
    side: &'static str,
    part: usize,
    transposed: bool,
    lines: usize,
    /// In the FMA loop, the threads that the lines are dealt to.
    owners: usize,
    outer: usize,
    chunks: usize,
    outer_step: usize,
    loads: usize,
    /// Its place in the stage, in units of 16 bytes.
    offset: usize,
}

#[derive(Serialize)]
pub(super) struct Height {
    rows: usize,
    depth: usize,
    panels: Vec<Panel>,
}

/// The block through which results leave the matrix loop, in units of 16 bytes.
#[derive(Default, Serialize)]
pub(super) struct Handover {
    cols: usize,
    pitch: usize,
    chunks: usize,
}

pub(super) struct Geometry {
    pub threads: usize,
    pub heights: Vec<Height>,
    pub stage_chunks: usize,
    pub handover: Handover,
}

impl Tiling {
    /// A tiling on cooperative matrices, with `grid` subgroups down and across.
    pub fn matrix(fragment: usize, [rows, cols, depth]: [usize; 3], grid: [usize; 2]) -> Self {
        Self { rows, cols, depth, grid, fragment: Some(fragment), staging: Staging::PLAIN, least_rows: rows }
    }

    /// A tiling of the FMA loop, in which a thread owns `thread_rows` rows by eight columns.
    pub fn fma([rows, cols, depth]: [usize; 3], thread_rows: usize) -> Self {
        let grid = [(rows / thread_rows).max(1), (cols / 8).max(1)];
        Self { rows, cols, depth, grid, fragment: None, staging: Staging::PLAIN, least_rows: rows }
    }

    pub fn staged(self, staging: Staging) -> Self {
        Self { staging, ..self }
    }

    /// The same tile, multiplying short tiles with as few as `rows` rows where its grid allows.
    pub fn shrinking_to(mut self, rows: usize) -> Self {
        let smallest = (self.grid[0] * self.fragment.unwrap_or(1)).max(rows).max(8);
        while self.least_rows.is_multiple_of(2 * smallest) && self.least_rows > self.rows / 4 {
            self.least_rows /= 2;
        }
        self
    }

    pub fn fits(&self, capabilities: &Capabilities, dtype: DType, operands: Operands) -> bool {
        self.geometry(capabilities, dtype, operands).is_some()
    }

    /// `None` if the tile breaks an assumption of the main loop or a limit of the device.
    pub(super) fn geometry(
        &self,
        capabilities: &Capabilities,
        dtype: DType,
        operands: Operands,
    ) -> Option<Geometry> {
        let [down, across] = self.grid;
        let (lanes, side) = match self.fragment {
            Some(side) => (*capabilities.subgroup_sizes.as_ref()?.end(), side),
            None => (1, 1),
        };
        let threads = down * across * lanes;
        let divides = match self.fragment {
            Some(_) => self.cols.is_multiple_of(across * side) && self.depth.is_multiple_of(side),
            None => self.cols == 8 * across && self.least_rows.is_multiple_of(8),
        };
        let has_fixed_subgroups =
            capabilities.subgroup_sizes.as_ref().is_some_and(|sizes| sizes.start() == sizes.end());
        let sums_fit = self.rows * self.cols * operands.results() <= MOST_SUMS * threads;
        if !(divides
            && sums_fit
            && (has_fixed_subgroups || !self.staging.holds_fragments)
            && self.least_rows.is_multiple_of(down * side)
            && threads <= capabilities.workgroup_threads)
        {
            return None;
        }

        let room = (capabilities.workgroup_bytes - operands.reserved_bytes) / 16;
        let mut heights = Vec::new();
        let mut stage_chunks = 0;
        for rows in std::iter::successors(Some(self.least_rows), |rows| Some(2 * rows))
            .take_while(|&rows| rows <= self.rows)
        {
            let mut depths = [2 * self.depth, self.depth]
                .into_iter()
                .skip(usize::from(!self.staging.deepens || rows == self.rows));
            let (height, chunks) = depths.find_map(|depth| {
                let (panels, chunks) = Self { depth, ..*self }.panels(rows, threads, dtype, operands)?;
                (chunks <= room).then_some((Height { rows, depth, panels }, chunks))
            })?;
            heights.push(height);
            stage_chunks = stage_chunks.max(chunks);
        }
        let handover = match self.fragment {
            // The handover shares the stage, and outgrows it only if even the narrowest does.
            Some(side) if capabilities.takes_spirv => self.handover(side, operands, stage_chunks, room)?,
            Some(side) => self.handover(side, operands, room - stage_chunks, room - stage_chunks)?,
            None => Handover::default(),
        };
        Some(Geometry { threads, heights, stage_chunks, handover })
    }

    /// The panels of a tile of `rows` rows, and the size of the stage that holds them.
    fn panels(
        &self,
        rows: usize,
        threads: usize,
        dtype: DType,
        operands: Operands,
    ) -> Option<(Vec<Panel>, usize)> {
        let sides = [("left", "left", 0), ("right", "right", 0), ("second", "right", 1)];
        let mut panels = Vec::new();
        let mut offset = 0;
        for (name, side, part) in sides.into_iter().take(1 + operands.results()) {
            let (lines, transposed, owners) = match side {
                "left" => (rows, operands.left_transposed, self.grid[0]),
                _ => (self.cols, operands.right_transposed, self.grid[1]),
            };
            let (outer, inner) = if transposed { (self.depth, lines) } else { (lines, self.depth) };
            let chunks = inner / dtype.per_chunk();
            let reads_quads = self.fragment.is_some() || !transposed || lines.is_multiple_of(4 * owners);
            if !(reads_quads && inner.is_multiple_of(8) && threads.is_multiple_of(chunks)) {
                return None;
            }
            let outer_step = threads / chunks;
            let (owners, size) = match self.fragment {
                Some(_) => (1, outer * (chunks + 1)),
                None => (owners, outer * inner / 4),
            };
            let loads = outer.div_ceil(outer_step);
            panels.push(Panel {
                name,
                side,
                part,
                transposed,
                lines,
                owners,
                outer,
                chunks,
                outer_step,
                loads,
                offset,
            });
            offset += size;
        }
        let prefetched: usize = panels.iter().map(|panel| panel.loads).sum();
        (prefetched <= MOST_PREFETCHED_CHUNKS).then_some((panels, offset))
    }

    /// The widest handover within `wanted` chunks, or else the narrowest if it is within `most`.
    fn handover(&self, side: usize, operands: Operands, wanted: usize, most: usize) -> Option<Handover> {
        let least = self.grid[1] * side;
        let widths = (least..=self.cols)
            .rev()
            .filter(|cols| cols.is_multiple_of(least) && self.cols.is_multiple_of(*cols));
        let mut blocks = widths.map(|cols| {
            // Padding by two keeps the rows that a subgroup stores at once in different banks.
            let pitch = cols * operands.results() / 4 + 2;
            Handover { cols, pitch, chunks: self.grid[0] * side * pitch }
        });
        blocks.find(|block| match block.cols == least {
            true => block.chunks <= most,
            false => block.chunks <= wanted && block.cols * operands.results() <= WIDEST_HANDOVER,
        })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.fragment.is_some() { "subgroups" } else { "threads" };
        write!(f, "{}x{}x{} by {}x{} {unit}", self.rows, self.cols, self.depth, self.grid[0], self.grid[1])?;
        let Staging { holds_fragments, deepens } = self.staging;
        let options = [
            (holds_fragments, "holding".into()),
            (self.least_rows < self.rows, format!("down to {} rows", self.least_rows)),
            (deepens, "deepening".into()),
        ];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, " {words}"))
    }
}
