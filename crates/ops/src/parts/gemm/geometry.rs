//! The parts that a tiling is built from, and the layout of workgroup memory that follows.

use serde::Serialize;
use wgsparse_gpu::{Capabilities, DType, Shader, distinct};

use super::loader::{Crew, Form, Loader, MOST_TURN_CHUNKS, QUAD_DEPTH, Source};
use super::sums::{Handed, Handover, Strip, Sums};
use super::{Operands, Staging, Tiling};
use crate::parts::long_sums::Carries;

/// A thread keeps its sums and prefetched chunks in registers; past these counts they would spill.
const MOST_SUMS: usize = 128;
const MOST_PREFETCHED_WORDS: usize = 80;
/// Quantized weights need more steps in flight for the same bytes.
const MOST_PACKED_WORDS: usize = 112;
/// A direct tile of this many rows is held up by its instructions, and takes most of a core's registers.
const TALL: usize = 64;
/// The side of a fragment in the FMA loop.
const FMA_SIDE: usize = 4;

/// One copy of the loop.
#[derive(Serialize)]
pub(super) struct Height {
    pub rows: usize,
    pub depth: usize,
    sums: Sums,
    staged: Crew,
    direct: Option<Crew>,
    /// The fetches of `direct` in a step.
    legs: usize,
    /// Above one, the direct loop is compiled for each piece of the right operand.
    copies: usize,
    /// Whether the direct loop holds one step, as fragments or quantized, while it fetches the next.
    fetches_ahead: bool,
    patches: Vec<Vec<Handed>>,
    /// What it needs of the stage, in chunks.
    stage_chunks: usize,
}

impl Height {
    pub fn prefetched_words(&self) -> usize {
        // A step of one leg is quantized, and its words are held as they are.
        let legs = self.legs + usize::from(self.fetches_ahead && self.legs == 1);
        self.staged.words() + legs * self.direct.as_ref().map_or(0, Crew::words)
    }
}

pub(super) struct Geometry {
    pub tiling: Tiling,
    pub dtype: DType,
    pub operands: Operands,
    pub threads: usize,
    heights: Vec<Height>,
    handover: Handover,
}

impl Geometry {
    /// `None` if the tiling breaks an assumption of the main loop or a limit of the device.
    pub fn new(
        tiling: Tiling,
        capabilities: &Capabilities,
        dtype: DType,
        operands: Operands,
    ) -> Option<Self> {
        let [down, across] = tiling.grid;
        let (lanes, side) = match tiling.fragment {
            Some(side) => (*capabilities.matrix_lanes()?.end(), side),
            None => (1, 1),
        };
        let threads = down * across * lanes;
        let divides = match tiling.fragment {
            Some(_) => tiling.cols.is_multiple_of(across * side) && tiling.depth.is_multiple_of(side),
            None => tiling.cols == 8 * across && tiling.least_rows.is_multiple_of(8),
        };
        let may_load_directly = capabilities.has_quad_layout
            && operands.allow_direct_loads()
            && down == 1
            && tiling.cols <= 2 * across * side
            && tiling.depth.is_multiple_of(2 * QUAD_DEPTH)
            && (tiling.depth.is_power_of_two() || !operands.is_packed());
        if !(divides
            && tiling.rows * tiling.cols * operands.results() <= MOST_SUMS * threads
            && (may_load_directly || tiling.staging != Staging::Direct)
            && tiling.least_rows.is_multiple_of(down * side)
            && threads <= capabilities.workgroup_threads)
        {
            return None;
        }

        let room = (capabilities.workgroup_bytes - operands.reserved_bytes) / 16;
        let is_packed_direct = operands.is_packed() && tiling.staging == Staging::Direct;
        let most_words = if is_packed_direct { MOST_PACKED_WORDS } else { MOST_PREFETCHED_WORDS };
        let mut geometry =
            Self { tiling, dtype, operands, threads, heights: Vec::new(), handover: Handover::default() };
        for rows in tiling.heights() {
            let deepens = tiling.staging == Staging::Direct && rows < tiling.rows;
            let depths = [2 * tiling.depth, tiling.depth].into_iter().skip(usize::from(!deepens));
            let mut heights = depths.filter_map(|depth| geometry.height(rows, depth));
            let height = heights
                .find(|height| height.stage_chunks <= room && height.prefetched_words() <= most_words)?;
            geometry.heights.push(height);
        }
        if tiling.fragment.is_some() && tiling.staging != Staging::Direct {
            let stage_chunks = geometry.stage_chunks();
            // With amended SPIR-V the handover shares the stage, and outgrows it only if even the narrowest does.
            let sizes =
                if capabilities.takes_spirv { [stage_chunks, room] } else { [room - stage_chunks; 2] };
            geometry.handover = Handover::new(tiling, operands.results(), threads, sizes)?;
            for height in &mut geometry.heights {
                height.patches = geometry.handover.patches(tiling, &height.sums, operands.results());
            }
        }
        Some(geometry)
    }

    /// The columns of all results together.
    pub fn width(&self) -> usize {
        self.tiling.cols * self.operands.results()
    }

    /// The copy of the loop that takes most tiles of a product of `rows` rows.
    pub fn height_for(&self, rows: usize) -> &Height {
        let rows = rows.min(self.tiling.rows);
        &self.heights[self.heights.partition_point(|height| height.rows < rows)]
    }

    fn stage_chunks(&self) -> usize {
        self.heights.iter().map(|height| height.stage_chunks).fold(0, usize::max)
    }

    pub fn workgroup_bytes(&self) -> usize {
        16 * self.stage_chunks().max(self.handover.chunks) + self.operands.reserved_bytes
    }

    fn height(&self, rows: usize, depth: usize) -> Option<Height> {
        let Tiling { cols, grid: [down, across], fragment, staging, .. } = self.tiling;
        let side = fragment.unwrap_or(FMA_SIDE);
        let (left, right) = (Strip::left((rows / down).div_ceil(side)), Strip::right(cols / across / side));
        let (left_source, right_sources) = self.operands.sources();
        if fragment.is_none() && left_source.is_transposed && !rows.is_multiple_of(side * down) {
            return None;
        }

        let mut stage_chunks = 0;
        let mut stage = |source: Source, strip: &Strip, lines: usize| {
            let mut loader =
                Loader::staged(source, strip.clone(), [lines, depth], self.dtype.per_chunk(), self.threads)?;
            loader.start = stage_chunks;
            stage_chunks +=
                if fragment.is_some() { loader.runs * (loader.chunks + 1) } else { lines * depth / 4 };
            Some(loader)
        };
        let is_direct = staging == Staging::Direct;
        // The right panels come first, so that heights of one depth share their loaders.
        let staged_sources = right_sources.iter().filter(|_| !is_direct);
        let mut loaders =
            staged_sources.map(|&source| stage(source, &right, cols)).collect::<Option<Vec<_>>>()?;
        loaders.insert(0, stage(left_source, &left, rows)?);
        let is_packed = self.operands.is_packed();
        let turn_chunks = if is_packed { (depth / QUAD_DEPTH).clamp(1, MOST_TURN_CHUNKS) } else { 1 };
        let legs = depth / (turn_chunks * QUAD_DEPTH);
        let direct = is_direct.then(|| Crew {
            name: if is_packed { format!("direct_{turn_chunks}") } else { "direct".into() },
            form: Form::Direct,
            loaders: right_sources
                .iter()
                .map(|&source| Loader::direct(source, right.clone(), cols, turn_chunks))
                .collect(),
        });
        let (is_tall, is_short) = (self.tiling.rows >= TALL, rows < self.tiling.rows);
        Some(Height {
            rows,
            depth,
            sums: Sums::new(left, right),
            staged: Crew { name: format!("staged_{rows}"), form: Form::Staged, loaders },
            direct,
            legs,
            copies: if is_tall && !is_short { self.operands.right_pieces } else { 1 },
            fetches_ahead: if is_packed { legs == 1 } else { is_tall && is_short },
            patches: Vec::new(),
            stage_chunks: if is_direct { 2 * stage_chunks } else { stage_chunks },
        })
    }

    /// The files of `shaders/gemm` that make up the loop.
    fn parts(&self, is_emulated: bool, carries: bool) -> Vec<&'static str> {
        let is_direct = self.tiling.staging == Staging::Direct;
        let units: &[_] = match (self.tiling.fragment, is_emulated, is_direct) {
            (None, ..) => &["units/fma"],
            (_, true, true) => {
                &["units/emulated", "units/emulated_loads", "units/emulated_elements", "units/matrix_stage"]
            }
            (_, true, false) => &["units/emulated", "units/emulated_loads", "units/matrix_stage"],
            (_, false, true) => {
                &["units/matrix", "units/matrix_loads", "units/elements", "units/lanes", "units/matrix_stage"]
            }
            (_, false, false) => &["units/matrix", "units/matrix_loads", "units/matrix_stage"],
        };
        let formats = &["loaders/plain", "loaders/packed"][..1 + usize::from(self.operands.is_packed())];
        let loaders = ["loaders/fetch", "loaders/staged", "loaders/crews"];
        let rest: &[_] = match (self.tiling.fragment, is_direct) {
            (None, _) if carries => &["sums/carry", "sums/store_fma", "drivers/staged"],
            (None, _) => &["sums/store_fma", "drivers/staged"],
            (_, false) => &["sums/store_handover", "drivers/staged"],
            (_, true) => &["loaders/direct", "sums/legs", "sums/store_in_place", "drivers/direct"],
        };
        [units, &["steps", "loaders/panel"], formats, &loaders, &["sums/add", "sums/results"], rest].concat()
    }

    /// Gives a kernel that includes `shaders/gemm/multiply.wgsl` all that the parts need.
    /// With `carries`, the FMA loop sums in two levels.
    pub fn complete(
        &self,
        mut shader: Shader,
        capabilities: &Capabilities,
        carries: Option<Carries>,
    ) -> Shader {
        let crews =
            distinct(self.heights.iter().flat_map(|height| height.direct.iter().chain([&height.staged])));
        let sums = distinct(self.heights.iter().map(|height| &height.sums));
        let rights: Vec<_> = self.operands.sources().1.iter().map(|source| source.operand).collect();
        if let (Some(side), false) = (self.tiling.fragment, capabilities.emulates_matrices) {
            shader = shader.with("fragment", side);
        }
        shader
            .with("parts", self.parts(capabilities.emulates_matrices, carries.is_some()))
            .with("carries", carries)
            .with("unrolls_masks", capabilities.loop_budget.is_some())
            .with("tiling", self.tiling)
            .with("operands", self.operands)
            .with("is_packed", self.operands.is_packed())
            .with("threads", self.threads)
            .with("has_spare_subgroups", capabilities.matrix_lanes().is_some_and(|lanes| lanes.count() > 1))
            .with("side", self.tiling.fragment.unwrap_or(FMA_SIDE))
            .with("stage_chunks", self.stage_chunks())
            .with("handover", &self.handover)
            .with("loaders", distinct(crews.iter().flat_map(|crew| &crew.loaders)))
            .with("crews", crews)
            .with("strips", distinct(sums.iter().flat_map(|sums| [&sums.left, &sums.right])))
            .with("sums", sums)
            .with("rights", rights)
            .with("heights", &self.heights)
    }
}
