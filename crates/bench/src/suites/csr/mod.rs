//! The CSR products and softmax, on generated patterns or on the user's matrices.

mod generated;
#[cfg(feature = "run")]
mod operands;
#[cfg(feature = "run")]
mod run;
mod source;
mod workload;

use wgsparse_gpu::{DType, Error, Result, named_choices};

use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Preset, Suite};
use crate::suites::values::{VALUES, Values};
use generated::{Generated, Kind};
use source::Source;
use workload::Workload;

pub const SUITE: Suite = Suite {
    name: "csr",
    operators: &[("csr-sddmm", "--op sddmm"), ("csr-spmm", "--op spmm"), ("csr-softmax", "--op softmax")],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Cold,
    variants: &["csr"],
    flags: &[
        ("matrix", "Your own sparse matrices, in place of the generated patterns"),
        ("pattern", "The generated pattern"),
        ("size", "Its rows and columns; by default 4096 if pruned, 1000000 for power-law and 65536 for band"),
        ("density", "The share of entries that a pruned pattern keeps, in place of its own 0.1 or 0.02"),
        ("degree", "The mean entries of a row in power-law, 16 by default, or in band, 65 by default"),
        ("op", "The operator"),
        super::DTYPE_FLAG,
        ("k", "K, the width of the dense tensors"),
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

/// The dimension that names a matrix file.
pub const MATRIX: &str = "matrix";

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Sddmm,
    Spmm,
    Softmax,
}
named_choices!(Op, "op", { Sddmm => "sddmm", Spmm => "spmm", Softmax => "softmax" });

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (sizes, widths, dtypes): (&[usize], &[usize], &[DType]) = match preset {
        Preset::Check => (&[203], &[75], &DType::FLOATS),
        Preset::Quick => (&[256], &[16, 64], &[DType::F16, DType::F32]),
        Preset::Full => (&[], &[64, 256], &[DType::F16, DType::F32]),
    };
    // What decides the pattern comes first, so that the cases which share one follow each other.
    vec![
        Dimension::path(MATRIX),
        Dimension::new("pattern", Kind::ALL).yielding_to(MATRIX),
        Dimension::new("size", sizes).yielding_to(MATRIX),
        Dimension::optional("density")
            .yielding_to(MATRIX)
            .absent_where("pattern", &[Kind::PowerLaw, Kind::Band]),
        Dimension::optional("degree")
            .yielding_to(MATRIX)
            .absent_where("pattern", &[Kind::Pruned90, Kind::Pruned98]),
        Dimension::exhaustive("op", Op::ALL),
        Dimension::new("dtype", dtypes),
        Dimension::new("k", widths).absent_where("op", &[Op::Softmax]),
        Dimension::optional(VALUES),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    let graph = [Dimension::new("pattern", &[Kind::PowerLaw])];
    // In so small a pruned matrix, some rows and columns are empty.
    let with_gaps =
        [Dimension::new("pattern", &[Kind::Pruned98]), Dimension::new("op", &[Op::Sddmm, Op::Spmm])];
    match preset {
        Preset::Check => {
            vec![Values::grid(&Values::EXTREMES, graph), Values::grid(&[Values::Nan], with_gaps)]
        }
        Preset::Quick | Preset::Full => Vec::new(),
    }
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let (op, dtype) = (dimensions.get("op")?, dimensions.get("dtype")?);
    let k = if op == Op::Softmax { 0 } else { dimensions.size("k")? };
    let values = Values::of(dimensions)?;
    Ok(Box::new(Workload::new(op, dtype, k, source(dimensions, seed)?, values, seed)?))
}

fn source(dimensions: &Dimensions, seed: u32) -> Result<Source> {
    if let Some(path) = dimensions.optional(MATRIX)? {
        return Ok(Source::File(path));
    }
    let kind: Kind = dimensions.get("pattern")?;
    let usual = Generated::new(kind, dimensions.size_or("size", kind.full_size())?, seed);
    let density = dimensions.optional("density")?.unwrap_or(usual.density);
    if !(0.0..=1.0).contains(&density) {
        return Err(Error::invalid(format!("--density must be from 0 to 1, not {density}")));
    }
    Ok(Source::Generated(Generated { density, degree: dimensions.size_or("degree", usual.degree)?, ..usual }))
}
