//! A loader, as the templates in `shaders/gemm/loaders` take it.

use serde::Serialize;
use wgsparse_gpu::quant::Packing;

use super::sums::Strip;

/// The k of a chunk in each lane of a quad, which is one fetch of a plain direct loader.
pub(super) const QUAD_DEPTH: usize = 32;
/// The most chunks that a quantized direct loader takes of a line at once.
pub(super) const MOST_TURN_CHUNKS: usize = 4;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Form {
    Staged,
    Direct,
}

/// An operand of a kernel's product.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) struct Source {
    /// The prefix of the kernel's functions for it.
    pub operand: &'static str,
    pub is_left: bool,
    /// The member of `Tile` that counts its lines.
    pub extent: &'static str,
    pub is_transposed: bool,
    /// Above one, the loader branches on `tile.piece`.
    pub pieces: usize,
    /// The file in `shaders/gemm/loaders` that decodes it.
    pub format: &'static str,
    #[serde(skip)]
    pub packing: Option<Packing>,
}

/// One chunk of a thread, at the sum of one of the loader's line addresses and one of its k addresses.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Turn {
    line: usize,
    k: usize,
    /// Whether the panel has a chunk for every thread in this turn.
    is_for_all: bool,
}

#[derive(Clone, PartialEq, Serialize)]
pub(super) struct Loader {
    name: String,
    #[serde(flatten)]
    source: Source,
    form: Form,
    strip: Strip,
    /// The members of its `Panel`.
    pub start: usize,
    lines: usize,
    depth: usize,
    pub runs: usize,
    pub chunks: usize,
    line_count: usize,
    k_count: usize,
    pub turns: Vec<Turn>,
    turn_chunks: usize,
}

impl Loader {
    /// `None` if the threads cannot share the panel's runs evenly.
    pub fn staged(
        source: Source,
        strip: Strip,
        [lines, depth]: [usize; 2],
        per_chunk: usize,
        threads: usize,
    ) -> Option<Self> {
        let (runs, length) = if source.is_transposed { (depth, lines) } else { (lines, depth) };
        let chunks = length / per_chunk;
        if !(length.is_multiple_of(8) && threads.is_multiple_of(chunks)) {
            return None;
        }
        let turn_runs = threads / chunks;
        let count = runs.div_ceil(turn_runs);
        let turn = |index: usize| {
            let (line, k) = if source.is_transposed { (0, index) } else { (index, 0) };
            Turn { line, k, is_for_all: (index + 1) * turn_runs <= runs }
        };
        let (line_count, k_count) = if source.is_transposed { (1, count) } else { (count, 1) };
        Some(Self {
            name: format!("{}_{lines}x{depth}", source.operand),
            source,
            form: Form::Staged,
            strip,
            start: 0,
            lines,
            depth,
            runs,
            chunks,
            line_count,
            k_count,
            turns: (0..count).map(turn).collect(),
            turn_chunks: 1,
        })
    }

    /// The loader of one leg. A thread holds two lines of each of its fragments.
    pub fn direct(source: Source, strip: Strip, lines: usize, turn_chunks: usize) -> Self {
        let (line_count, depth) = (2 * strip.fragments, turn_chunks * QUAD_DEPTH);
        Self {
            name: format!("{}_{lines}x{depth}", source.operand),
            source,
            form: Form::Direct,
            strip,
            start: 0,
            lines,
            depth,
            runs: lines,
            chunks: depth / 8,
            line_count,
            k_count: 1,
            turns: (0..line_count).map(|line| Turn { line, k: 0, is_for_all: true }).collect(),
            turn_chunks,
        }
    }

    /// The registers that hold a thread's turns.
    fn words(&self) -> usize {
        let packed = |packing: Packing| (self.turn_chunks * packing.bits).div_ceil(4) + 2;
        self.turns.len() * self.source.packing.map_or(4, packed)
    }
}

/// Loaders of one form that fetch together.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct LoaderSet {
    pub name: String,
    pub form: Form,
    pub loaders: Vec<Loader>,
}

impl LoaderSet {
    /// The registers that a thread's fetch fills.
    pub fn words(&self) -> usize {
        self.loaders.iter().map(Loader::words).sum()
    }
}
