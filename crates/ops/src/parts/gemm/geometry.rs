//! The parts that a tiling is built from, and the layout of shared memory that follows.

use serde::Serialize;
use wgsparse_gpu::{Capabilities, DType, Shader, distinct};

use super::loader::{Form, Loader, LoaderSet, MOST_TURN_CHUNKS, QUAD_DEPTH, Source};
use super::sums::{Epilogue, Handed, Strip, Sums};
use super::{Operands, Staging, Tiling};
use crate::parts::long_sums::Promotion;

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
pub(super) struct BlockM {
    pub rows: usize,
    pub depth: usize,
    sums: Sums,
    staged: LoaderSet,
    direct: Option<LoaderSet>,
    /// The fetches of `direct` in a step.
    slices: usize,
    /// Above one, the direct loop is compiled for each piece of the right operand.
    copies: usize,
    /// Whether the direct loop holds one step, as fragments or quantized, while it fetches the next.
    fetches_ahead: bool,
    subtiles: Vec<Vec<Handed>>,
    /// What it needs of shared memory, in chunks.
    smem_chunks: usize,
}

impl BlockM {
    pub fn prefetched_words(&self) -> usize {
        // A step of one leg is quantized, and its words are held as they are.
        let slices = self.slices + usize::from(self.fetches_ahead && self.slices == 1);
        self.staged.words() + slices * self.direct.as_ref().map_or(0, LoaderSet::words)
    }
}

pub(super) struct Geometry {
    pub tiling: Tiling,
    pub dtype: DType,
    pub operands: Operands,
    pub threads: usize,
    block_ms: Vec<BlockM>,
    epilogue: Epilogue,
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
            Self { tiling, dtype, operands, threads, block_ms: Vec::new(), epilogue: Epilogue::default() };
        for rows in tiling.block_ms() {
            let deepens = tiling.staging == Staging::Direct && rows < tiling.rows;
            let depths = [2 * tiling.depth, tiling.depth].into_iter().skip(usize::from(!deepens));
            let mut block_ms = depths.filter_map(|depth| geometry.height(rows, depth));
            let height = block_ms
                .find(|height| height.smem_chunks <= room && height.prefetched_words() <= most_words)?;
            geometry.block_ms.push(height);
        }
        if tiling.fragment.is_some() && tiling.staging != Staging::Direct {
            let smem_chunks = geometry.smem_chunks();
            // With amended SPIR-V the handover shares shared memory, and outgrows it only if even the narrowest does.
            let sizes = if capabilities.takes_spirv { [smem_chunks, room] } else { [room - smem_chunks; 2] };
            geometry.epilogue = Epilogue::new(tiling, operands.results(), threads, sizes)?;
            for height in &mut geometry.block_ms {
                height.subtiles = geometry.epilogue.subtiles(tiling, &height.sums, operands.results());
            }
        }
        Some(geometry)
    }

    /// The columns of all results together.
    pub fn width(&self) -> usize {
        self.tiling.cols * self.operands.results()
    }

    /// The copy of the loop that takes most tiles of a product of `rows` rows.
    pub fn height_for(&self, rows: usize) -> &BlockM {
        let rows = rows.min(self.tiling.rows);
        &self.block_ms[self.block_ms.partition_point(|height| height.rows < rows)]
    }

    fn smem_chunks(&self) -> usize {
        self.block_ms.iter().map(|height| height.smem_chunks).fold(0, usize::max)
    }

    pub fn workgroup_bytes(&self) -> usize {
        16 * self.smem_chunks().max(self.epilogue.chunks) + self.operands.reserved_bytes
    }

    fn height(&self, rows: usize, depth: usize) -> Option<BlockM> {
        let Tiling { cols, grid: [down, across], fragment, staging, .. } = self.tiling;
        let side = fragment.unwrap_or(FMA_SIDE);
        let (left, right) = (Strip::left((rows / down).div_ceil(side)), Strip::right(cols / across / side));
        let (left_source, right_sources) = self.operands.sources();
        if fragment.is_none() && left_source.is_transposed && !rows.is_multiple_of(side * down) {
            return None;
        }

        let mut smem_chunks = 0;
        let mut stage = |source: Source, strip: &Strip, lines: usize| {
            let mut loader =
                Loader::staged(source, strip.clone(), [lines, depth], self.dtype.per_chunk(), self.threads)?;
            loader.start = smem_chunks;
            smem_chunks +=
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
        let slices = depth / (turn_chunks * QUAD_DEPTH);
        let direct = is_direct.then(|| LoaderSet {
            name: if is_packed { format!("direct_{turn_chunks}") } else { "direct".into() },
            form: Form::Direct,
            loaders: right_sources
                .iter()
                .map(|&source| Loader::direct(source, right.clone(), cols, turn_chunks))
                .collect(),
        });
        let (is_tall, is_short) = (self.tiling.rows >= TALL, rows < self.tiling.rows);
        Some(BlockM {
            rows,
            depth,
            sums: Sums::new(left, right),
            staged: LoaderSet { name: format!("staged_{rows}"), form: Form::Staged, loaders },
            direct,
            slices,
            copies: if is_tall && !is_short { self.operands.right_pieces } else { 1 },
            fetches_ahead: if is_packed { slices == 1 } else { is_tall && is_short },
            subtiles: Vec::new(),
            smem_chunks: if is_direct { 2 * smem_chunks } else { smem_chunks },
        })
    }

    /// The files of `shaders/gemm` that make up the loop.
    fn parts(&self, is_emulated: bool, promotion: bool) -> Vec<&'static str> {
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
            (None, _) if promotion => &["sums/carry", "sums/store_fma", "drivers/staged"],
            (None, _) => &["sums/store_fma", "drivers/staged"],
            (_, false) => &["sums/store_handover", "drivers/staged"],
            (_, true) => &["loaders/direct", "sums/legs", "sums/store_in_place", "drivers/direct"],
        };
        [units, &["steps", "loaders/panel"], formats, &loaders, &["sums/add", "sums/results"], rest].concat()
    }

    /// Gives a kernel that includes `shaders/gemm/multiply.wgsl` all that the parts need.
    /// With `promotion`, the FMA loop sums in two levels.
    pub fn complete(&self, mut shader: Shader, capabilities: &Capabilities, promotion: Promotion) -> Shader {
        let loader_sets =
            distinct(self.block_ms.iter().flat_map(|height| height.direct.iter().chain([&height.staged])));
        let sums = distinct(self.block_ms.iter().map(|height| &height.sums));
        let rights: Vec<_> = self.operands.sources().1.iter().map(|source| source.operand).collect();
        if let (Some(side), false) = (self.tiling.fragment, capabilities.emulates_matrices) {
            shader = shader.with("fragment", side);
        }
        shader
            .with("parts", self.parts(capabilities.emulates_matrices, promotion.promotion_trips > 0))
            .constants(promotion)
            .with("unrolls_masks", capabilities.loop_budget.is_some())
            .with("tiling", self.tiling)
            .with("operands", self.operands)
            .with("is_packed", self.operands.is_packed())
            .with("threads", self.threads)
            .with("has_spare_subgroups", capabilities.matrix_lanes().is_some_and(|lanes| lanes.count() > 1))
            .with("side", self.tiling.fragment.unwrap_or(FMA_SIDE))
            .with("smem_chunks", self.smem_chunks())
            .with("epilogue", &self.epilogue)
            .with("loaders", distinct(loader_sets.iter().flat_map(|crew| &crew.loaders)))
            .with("loader_sets", loader_sets)
            .with("strips", distinct(sums.iter().flat_map(|sums| [&sums.left, &sums.right])))
            .with("sums", sums)
            .with("rights", rights)
            .with("block_ms", &self.block_ms)
    }
}
