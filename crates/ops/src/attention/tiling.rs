//! The shape of a walking kernel, and what its template needs to know of it.

use serde::Serialize;
use serde_json::json;
use std::fmt;
use wgsparse_gpu::{Capabilities, DType, QUAD_LANES, QUAD_SIDE, Shader};

/// The threads of these kernels that a large GPU holds at once.
const BUSY_THREADS: usize = 1 << 15;
const WAVES: usize = 2;
const CHUNK_BYTES: usize = 16;
/// The 16-bit elements of a chunk.
const PER_CHUNK: usize = 8;

/// How a kernel multiplies, and where the others come from (`shaders/attention/units` and `feeds`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Unit {
    Fma,
    /// Matrix units without element access.
    InMemory,
    /// Matrix units with the quad layout, fed through shared memory or straight from the tensors.
    Staged,
    Direct,
}

/// All counts are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) struct Tiling {
    pub unit: Unit,
    /// The own lines of a tile.
    pub rows: usize,
    /// Those that share the rows on matrix units. With [`Unit::Direct`] each has a tile of its own.
    pub subgroups: usize,
    /// The others that are scored at once.
    pub step: usize,
    /// How many times over sliced walks are to fill the GPU.
    pub waves: usize,
}

impl Tiling {
    pub fn fma(rows: usize, step: usize) -> Self {
        Self { unit: Unit::Fma, rows, subgroups: 1, step, waves: WAVES }
    }

    pub fn in_memory(rows: usize, subgroups: usize, step: usize) -> Self {
        Self { unit: Unit::InMemory, subgroups, ..Self::fma(rows, step) }
    }

    pub fn direct(subgroups: usize, step: usize) -> Self {
        Self { unit: Unit::Direct, subgroups, ..Self::fma(QUAD_SIDE, step) }
    }

    pub fn staged(rows: usize, subgroups: usize, step: usize) -> Self {
        Self { unit: Unit::Staged, subgroups, ..Self::fma(rows, step) }
    }

    fn is_in_registers(self) -> bool {
        matches!(self.unit, Unit::Staged | Unit::Direct)
    }

    /// How weights become the operands of a product. Truncating them to bf16 costs no instruction.
    pub fn operands_are(self, dtype: DType) -> &'static str {
        match self.unit {
            Unit::Fma => "exact",
            Unit::Staged | Unit::Direct if dtype == DType::Bf16 => "truncated",
            _ => "rounded",
        }
    }

    fn tile_subgroups(self) -> usize {
        if self.unit == Unit::Direct { 1 } else { self.subgroups }
    }

    fn tile_threads(self, capabilities: &Capabilities) -> usize {
        match self.unit {
            Unit::Fma => self.rows / 4 * (self.step / 4),
            Unit::InMemory => self.subgroups * capabilities.matrix_lanes().map_or(1, |lanes| *lanes.end()),
            Unit::Staged | Unit::Direct => self.tile_subgroups() * QUAD_LANES,
        }
    }

    /// The tiles of a workgroup. Emulated subgroups meet at barriers, so they cannot walk apart.
    pub fn workgroup_tiles(self, capabilities: &Capabilities) -> usize {
        if capabilities.emulates_matrices { 1 } else { self.subgroups / self.tile_subgroups() }
    }

    fn threads(self, capabilities: &Capabilities) -> usize {
        self.workgroup_tiles(capabilities) * self.tile_threads(capabilities)
    }

    /// The walks that the work is to be divided into, at least.
    pub fn fill(self, capabilities: &Capabilities) -> usize {
        self.waves * BUSY_THREADS / self.tile_threads(capabilities).max(QUAD_LANES)
    }

    /// The columns that are summed: the head size, rounded up.
    fn width(self, head_size: usize) -> usize {
        head_size.next_multiple_of(match self.unit {
            Unit::Fma => PER_CHUNK,
            Unit::InMemory => self.step,
            Unit::Staged => 2 * QUAD_SIDE,
            Unit::Direct => 4 * QUAD_SIDE,
        })
    }

    /// Whether the own operands become fragments in shared memory, which pays for two fragments of narrow rows.
    fn holds_through_stage(self, head_size: usize) -> bool {
        self.unit == Unit::Staged && self.rows > self.subgroups * QUAD_SIDE && head_size <= 64
    }

    fn smem_chunks(self, head_size: usize) -> usize {
        let panel = |rows: usize, columns: usize| rows * (columns / PER_CHUNK + 1);
        let feed = 2 * panel(self.step, self.width(head_size));
        match self.unit {
            Unit::InMemory => feed + panel(self.rows, self.step),
            _ if self.holds_through_stage(head_size) => feed.max(panel(self.rows, 2 * QUAD_SIDE)),
            _ => feed,
        }
    }

    /// Some more than the kernel declares.
    fn workgroup_bytes(self, capabilities: &Capabilities, head_size: usize) -> usize {
        let threads = self.threads(capabilities);
        let staged = self.smem_chunks(head_size) + self.step / 2;
        let chunks = match self.unit {
            Unit::Fma => 4 * threads.max(self.rows + self.step + 2),
            Unit::InMemory => staged + self.rows * (self.step / 4 + 1),
            Unit::Staged => staged,
            Unit::Direct => 0,
        };
        let emulation = if capabilities.emulates_matrices && self.is_in_registers() { threads } else { 0 };
        (chunks + emulation + 2) * CHUNK_BYTES
    }

    pub fn fits(self, capabilities: &Capabilities, head_size: usize) -> bool {
        self.threads(capabilities) <= capabilities.workgroup_threads
            && self.workgroup_bytes(capabilities, head_size) <= capabilities.workgroup_bytes
    }

    /// How often `forward.wgsl` may walk a tile: once more for matrix units to keep hidden NaN out, and once more for
    /// sums that overflow.
    pub fn most_forward_walks(self, dtype: DType) -> usize {
        1 + usize::from(self.unit != Unit::Fma) + usize::from(dtype != DType::F16)
    }

    /// Gives a kernel that includes `parts/main.wgsl` all that depends on the tiling.
    pub fn complete(self, shader: Shader, capabilities: &Capabilities, head_size: usize) -> Shader {
        let threads = self.threads(capabilities);
        let is_emulated = capabilities.emulates_matrices && self.is_in_registers();
        let (lines, quads) = match self.unit {
            Unit::Fma => (4, 1),
            Unit::InMemory => ((2 * self.rows / threads).max(1), self.step / 8),
            Unit::Staged | Unit::Direct => (self.rows / self.tile_subgroups() / 8, self.step / QUAD_SIDE),
        };
        let shader = match capabilities.fragment.filter(|_| self.unit != Unit::Fma && !is_emulated) {
            Some(side) => shader.with("fragment", side),
            None => shader,
        };
        shader
            .with("tiling", self)
            .with("parts", self.parts(is_emulated))
            .with("threads", threads)
            .with("workgroup_tiles", self.workgroup_tiles(capabilities))
            .with("lines", lines)
            .with("quads", quads)
            .with("width", self.width(head_size))
            .with("column_units", (head_size / PER_CHUNK).next_power_of_two())
            .with("smem_chunks", self.smem_chunks(head_size))
            .with("holds_through_stage", self.holds_through_stage(head_size))
            .with("ordered_fragments", if self.unit == Unit::Direct { 4 } else { 2 })
            .with("emulated", is_emulated)
            .with("has_whole_loop", self.is_in_registers())
            // For the main loop's units.
            .with("is_packed", false)
            .with("epilogue", json!({ "chunks": 1 }))
            .with(
                "operands",
                json!({ "left_transposed": false, "right_transposed": false, "right_both_ways": true }),
            )
            .detail(self)
    }

    fn parts(self, is_emulated: bool) -> Vec<String> {
        let (elements, loads): (&[_], _) = match is_emulated {
            true => (&["emulated", "emulated_elements"], "emulated_loads"),
            false => (&["matrix", "elements", "lanes"], "matrix_loads"),
        };
        let (of_products, own): (_, &[_]) = match self.unit {
            Unit::Fma => (vec!["fma_fragments"], &["units/fma", "units/exchange"]),
            Unit::InMemory => (vec!["matrix", loads], &["feeds/staged", "units/in_memory", "units/exchange"]),
            Unit::Staged => {
                ([elements, &[loads]].concat(), &["feeds/staged", "units/in_registers", "units/staged_order"])
            }
            Unit::Direct => (elements.to_vec(), &["feeds/direct", "units/in_registers"]),
        };
        let is_one_subgroup = self.is_in_registers() && self.tile_subgroups() == 1 && !is_emulated;
        let vote = if is_one_subgroup { "units/subgroup_vote" } else { "units/vote" };
        let guard = (self.unit != Unit::Fma).then_some(&"parts/guard");
        let own = own.iter().chain([&vote]).chain(guard).map(|part| format!("attention/{part}"));
        of_products.iter().map(|part| format!("gemm/units/{part}")).chain(own).collect()
    }
}

/// Tuning files store this text.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { unit, rows, subgroups, step, waves } = *self;
        let name = match unit {
            Unit::Fma => "fma",
            Unit::InMemory => "in memory",
            Unit::Staged => "staged",
            Unit::Direct => "direct",
        };
        write!(f, "{name} {rows}x{step}")?;
        let options =
            [(subgroups > 1, format!("{subgroups} subgroups")), (waves != WAVES, format!("fill {waves}"))];
        options.into_iter().filter(|(applies, _)| *applies).try_for_each(|(_, words)| write!(f, ", {words}"))
    }
}
