//! Block-sparse products and softmax, beside the same result from the dense and the CSR operators.

#[cfg(feature = "run")]
pub(super) mod run;
mod variants;

use std::sync::OnceLock;
use wgsparse_gpu::{Context, DType, Error, Plan, Result, named_choices};
use wgsparse_ops::blocksparse::Layout;

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode as Timing;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Work};
use crate::suites::values::{VALUES, Values};
use variants::Workload;

pub const SUITE: Suite = Suite {
    name: "blocksparse",
    operators: &[("blocksparse-matmul", "--op sdd,dsd,dds"), ("blocksparse-softmax", "--op softmax")],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Timing::Cold,
    variants: &["dense", "csr", "blocksparse"],
    dimensions,
    grids,
    case,
};

const DEFAULT_DENSITY: f64 = 0.1;
/// Blocks on each side of the diagonal in the banded layout.
const BAND_REACH: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Sdd,
    Dsd,
    Dds,
    Softmax,
}
named_choices!(Op, "op", { Sdd => "sdd", Dsd => "dsd", Dds => "dds", Softmax => "softmax" });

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
    size: usize,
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
    if size == 0 || !size.is_multiple_of(block) {
        return Err(Error::invalid(format!("--size {size} must be one or more whole blocks of {block}")));
    }
    let (shape, density) =
        (dimensions.get("layout")?, dimensions.optional("density")?.unwrap_or(DEFAULT_DENSITY));
    let values = Values::of(dimensions)?;
    values.check_stored(size.saturating_mul(size))?;
    let sweep = Sweep { op, dtype, size, block, shape, density, values, seed, workload: OnceLock::new() };
    // One block is enough to validate the block's side and the density.
    sweep.layout(1)?;
    Ok(Box::new(sweep))
}

impl Sweep {
    fn layout(&self, blocks: usize) -> Result<Layout> {
        match self.shape {
            Shape::Diagonal => Layout::diagonal(self.block, blocks),
            Shape::Random => Layout::random(self.block, [blocks; 2], self.density, self.seed),
            Shape::Banded => Layout::banded(self.block, blocks, BAND_REACH),
            Shape::Causal => Layout::causal(self.block, blocks),
        }
    }

    fn workload(&self) -> Result<&Workload> {
        let build = || {
            Workload::new(self.op, self.dtype, self.layout(self.size / self.block)?, self.values, self.seed)
        };
        self.workload.get_or_init(build).as_ref().map_err(Error::clone)
    }
}

impl Case for Sweep {
    /// The baselines have suites of their own for unusual values.
    fn has_variant(&self, variant: &str) -> bool {
        self.values == Values::Centred || variant == "blocksparse"
    }

    fn ignores(&self, dimension: &str, _: &str) -> bool {
        dimension == "density" && !matches!(self.shape, Shape::Random)
    }

    fn footprint(&self, variant: &str) -> Footprint {
        let &Self { dtype, size, block, .. } = self;
        let blocks = size / block;
        let (stored, ranked) = match self.shape {
            Shape::Diagonal => (blocks, 0),
            Shape::Random => ((self.density * (blocks as f64).powi(2)) as usize, blocks),
            Shape::Banded => (blocks * (2 * BAND_REACH + 1), 0),
            Shape::Causal => (blocks.saturating_mul(blocks) / 2, 0),
        };
        let (dense, packed) = ([1, size, size], [stored, block, block]);
        let sparse = if variant == "dense" { dense } else { packed };
        let layout = Footprint::default().planning(&[ranked, ranked, 8]).planning(&[stored, 32]);
        let tensors = match self.op {
            Op::Sdd => layout.input(dtype, &dense).input(dtype, &dense).output(dtype, &sparse),
            Op::Dsd | Op::Dds => layout.input(dtype, &sparse).input(dtype, &dense).output(dtype, &dense),
            Op::Softmax => layout.input(dtype, &sparse).output(dtype, &sparse),
        };
        // The baselines get their operands through the host, and CSR has tables with a place for each element.
        let through_host = [size, size, dtype.size()];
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
