//! Block-sparse products and softmax, beside the same result from the dense and the CSR operators.

#[cfg(feature = "run")]
pub(super) mod run;
mod variants;

use std::sync::OnceLock;
use wgsparse_gpu::host::memory::with_room;
use wgsparse_gpu::{Context, DType, Error, Plan, Result, named_choices};
use wgsparse_ops::blocksparse::Layout;

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode as Timing;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Work};
use crate::suites::values::{VALUES, Values};
use variants::{Sizes, Workload};

pub const SUITE: Suite = Suite {
    name: "blocksparse",
    operators: &[("blocksparse-matmul", "--op sdd,dsd,dds"), ("blocksparse-softmax", "--op softmax")],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Timing::Cold,
    variants: &["dense", "csr", "blocksparse"],
    flags: &[
        ("op", "The operator"),
        ("layout", "The stored blocks: diagonal, random, banded or causal"),
        super::DTYPE_FLAG,
        ("block", "The side of a block: 16, 32, 64 or 128"),
        ("size", "M, N and K at once"),
        ("m", "M alone"),
        ("n", "N alone"),
        ("k", "K alone"),
        ("batch", "Z, the batch; 1 by default"),
        ("heads", "H, the heads, which share one layout; 1 by default"),
        ("density", "The share of blocks with --layout random; 0.1 by default"),
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

const DEFAULT_DENSITY: f64 = 0.1;
/// Blocks on each side of the diagonal in the banded layout.
const BAND_REACH: usize = 1;
const MOST_MATRICES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Sdd,
    Dsd,
    Dds,
    Softmax,
}
named_choices!(Op, "op", { Sdd => "sdd", Dsd => "dsd", Dds => "dds", Softmax => "softmax" });

impl Op {
    /// Whether the tensor at this place among `a`, `b` and the result is sparse.
    fn is_sparse(self, place: usize) -> bool {
        matches!((self, place), (Op::Softmax, _) | (Op::Dsd, 0) | (Op::Dds, 1) | (Op::Sdd, 2))
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Diagonal,
    Random,
    Banded,
    Causal,
}
named_choices!(Shape, "layout", { Diagonal => "diagonal", Random => "random", Banded => "banded", Causal => "causal" });

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (sizes, blocks): (&[usize], &[usize]) = match preset {
        Preset::Check => (&[384], &[16, 32, 64, 128]),
        Preset::Quick => (&[256], &[16, 32, 64]),
        Preset::Full => (&[128, 512, 1024, 2048, 4096], &[16, 32, 64]),
    };
    let (layouts, dtypes): (&[Shape], &[DType]) = match preset {
        Preset::Check => (&[Shape::Random], &DType::FLOATS),
        _ => (&[Shape::Diagonal, Shape::Random], &[DType::F16, DType::F32]),
    };
    let densities: &[f64] = if preset == Preset::Check { &[0.3] } else { &[] };
    vec![
        Dimension::exhaustive("op", Op::ALL),
        Dimension::new("layout", layouts),
        Dimension::new("dtype", dtypes),
        Dimension::new("block", blocks),
        Dimension::new("size", sizes),
        Dimension::optional("m"),
        Dimension::optional("n"),
        Dimension::optional("k").absent_where("op", &[Op::Softmax]),
        Dimension::optional("batch"),
        Dimension::optional("heads"),
        Dimension::new("density", densities),
        Dimension::optional(VALUES),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    let sized = |density: f64| {
        [
            Dimension::new("block", &[32]),
            Dimension::new("size", &[192]),
            Dimension::new("density", &[density]),
        ]
    };
    let products = Dimension::new("op", &[Op::Sdd, Op::Dsd, Op::Dds]);
    match preset {
        // At the lower density, some block rows and columns are empty.
        Preset::Check => {
            vec![
                Values::grid(&Values::EXTREMES, sized(0.3)),
                Values::grid(&[Values::Nan], sized(0.1).into_iter().chain([products])),
            ]
        }
        Preset::Quick | Preset::Full => Vec::new(),
    }
}

/// A case. Its layout takes time and memory, so it is built when first needed.
struct Sweep {
    op: Op,
    dtype: DType,
    sizes: Sizes,
    /// Whether each of its sides has a flag of its own.
    has_every_side: bool,
    block: usize,
    shape: Shape,
    density: f64,
    values: Values,
    seed: u32,
    workload: OnceLock<Result<Workload>>,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (op, dtype) = (dimensions.get("op")?, dimensions.get("dtype")?);
    let (size, block) = (dimensions.size("size")?, dimensions.size("block")?);
    let side = |name: &str, is_in_blocks: bool| match dimensions.size_or(name, size)? {
        side if side == 0 || is_in_blocks && !side.is_multiple_of(block) => {
            let flag = if dimensions.0.contains_key(name) { name } else { "size" };
            let unit = if is_in_blocks { format!(" whole blocks of {block}") } else { String::new() };
            Err(Error::invalid(format!("--{flag} {side} must be one or more{unit}")))
        }
        side => Ok(side),
    };
    let [rows, cols, third] = match op {
        Op::Sdd | Op::Softmax => ["m", "n", "k"],
        Op::Dsd => ["m", "k", "n"],
        Op::Dds => ["k", "n", "m"],
    };
    let sizes = Sizes {
        batch: dimensions.size_or("batch", 1)?,
        heads: dimensions.size_or("heads", 1)?,
        rows: side(rows, true)?,
        cols: side(cols, true)?,
        third: if op == Op::Softmax { 0 } else { side(third, false)? },
    };
    let matrices = sizes.batch.saturating_mul(sizes.heads);
    if !(1..=MOST_MATRICES).contains(&matrices) {
        return Err(Error::invalid(format!("--batch times --heads must be 1 to {MOST_MATRICES}")));
    }
    let (shape, density) =
        (dimensions.get("layout")?, dimensions.optional("density")?.unwrap_or(DEFAULT_DENSITY));
    let (values, longest) = (Values::of(dimensions)?, sizes.rows.max(sizes.cols));
    values.check_stored(longest.max(sizes.third).saturating_mul(longest).saturating_mul(matrices))?;
    let has_every_side = [rows, cols]
        .into_iter()
        .chain((op != Op::Softmax).then_some(third))
        .all(|name| dimensions.0.contains_key(name));
    let sweep = Sweep {
        op,
        dtype,
        sizes,
        has_every_side,
        block,
        shape,
        density,
        values,
        seed,
        workload: OnceLock::new(),
    };
    // One block is enough to validate the block's side and the density.
    sweep.layout([1, 1])?;
    Ok(Box::new(sweep))
}

impl Sweep {
    /// One head of `[rows, cols]` blocks. Its diagonal starts at the first block.
    fn layout(&self, [rows, cols]: [usize; 2]) -> Result<Layout> {
        let (before, after) = match self.shape {
            Shape::Random => return Layout::random(self.block, [rows, cols], self.density, self.seed),
            Shape::Diagonal => (0, 0),
            Shape::Banded => (BAND_REACH, BAND_REACH),
            Shape::Causal => (rows, 0),
        };
        let mut stored = with_room(rows * cols)?;
        stored.extend(
            (0..rows).flat_map(|row| (0..cols).map(move |col| col + before >= row && col <= row + after)),
        );
        Layout::from_mask(self.block, [1, rows, cols], &stored)
    }

    fn workload(&self) -> Result<&Workload> {
        let build = || {
            let layout = self.layout([self.sizes.rows, self.sizes.cols].map(|side| side / self.block))?;
            Workload::new(self.op, self.dtype, self.sizes, layout, self.values, self.seed)
        };
        self.workload.get_or_init(build).as_ref().map_err(Error::clone)
    }
}

impl Case for Sweep {
    /// The baselines have suites of their own for unusual values. The dense softmax is one square block.
    fn has_variant(&self, variant: &str) -> bool {
        let is_oblong_softmax = self.op == Op::Softmax && self.sizes.rows != self.sizes.cols;
        variant == "blocksparse"
            || self.values == Values::Centred && !(variant == "dense" && is_oblong_softmax)
    }

    fn ignores(&self, dimension: &str, _: &str) -> bool {
        dimension == "density" && !matches!(self.shape, Shape::Random)
            || dimension == "size" && self.has_every_side
    }

    fn footprint(&self, variant: &str) -> Footprint {
        let &Self { dtype, sizes, block, .. } = self;
        let (matrices, [rows, cols]) = (sizes.matrices(), [sizes.rows, sizes.cols].map(|side| side / block));
        let stored = match self.shape {
            Shape::Diagonal => rows.min(cols),
            Shape::Random => (self.density * rows as f64 * cols as f64) as usize,
            Shape::Banded => rows.min(cols) * (2 * BAND_REACH + 1),
            Shape::Causal => rows.saturating_mul(cols) / 2,
        };
        // Drawing a random layout ranks its blocks, and the others are marked in a mask.
        let bytes_a_place = if matches!(self.shape, Shape::Random) { 8 } else { 1 };
        let layout =
            Footprint::default().planning(&[rows, cols, bytes_a_place]).planning(&[sizes.heads, stored, 32]);
        let [a, b, c] = [0, 1, 2].map(|place| {
            let [rows, cols] = sizes.sides(self.op)[place];
            let is_packed = self.op.is_sparse(place) && variant != "dense";
            if is_packed { [matrices, stored, block, block] } else { [matrices, 1, rows, cols] }
        });
        let tensors = layout.input(dtype, &a).output(dtype, &c);
        let tensors = if self.op == Op::Softmax { tensors } else { tensors.input(dtype, &b) };
        // The baselines get their operands through the host, and CSR has tables with a place for each element.
        let longest = sizes.rows.max(sizes.cols);
        let through_host = [matrices, longest, longest.max(sizes.third), dtype.size()];
        match (variant, self.op) {
            ("dense", Op::Dsd | Op::Dds | Op::Softmax) => tensors.checking(&through_host),
            ("csr", Op::Sdd | Op::Dds) => {
                tensors.checking(&through_host).planning(&[stored, block, block, 32])
            }
            ("csr", _) => tensors.planning(&[stored, block, block, 32]),
            _ => tensors,
        }
    }

    fn work(&self, _: &str) -> Work {
        self.workload().map(Workload::work).unwrap_or_default()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let stored = |workload: &Workload| ("stored blocks", workload.layout.stored_blocks().to_string());
        self.workload().map(stored).into_iter().collect()
    }

    fn run_reference(&self) -> Result<()> {
        self.workload()?.expected().evaluate().map(drop)
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        self.workload()?.subject(variant)?.inspect(context).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        Ok(self.workload()?.load(context))
    }
}
