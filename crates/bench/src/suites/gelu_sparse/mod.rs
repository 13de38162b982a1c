//! The sparse GELU gate, fused and as a pass for each step.

#[cfg(feature = "run")]
mod run;
mod unfused;

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Trial, Work};
use crate::suites::values::{Role, VALUES, Values};
pub use unfused::Unfused;
use wgsparse_gpu::{Context, DType, HostTensor, Op, Plan, Result};
use wgsparse_ops::gelu_sparse::{Config, GeluSparse, GeluSparseKernels};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Placed, Sources};

pub const SUITE: Suite = Suite {
    name: "gelu-sparse",
    operators: &[],
    #[cfg(feature = "run")]
    commands: run::COMMANDS,
    mode: Mode::Hot,
    variants: &["unfused", "fused"],
    flags: &[
        ("tokens", "The rows"),
        ("d", "The width of the result, which is half that of the input"),
        super::DTYPE_FLAG,
        ("approximate", "The form of the GELU: tanh, the default, or none"),
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let (tokens, d, dtypes, forms): (&[usize], &[usize], &[DType], &[&str]) = match preset {
        Preset::Check => (&[5], &[37, 2100], &DType::FLOATS, &["tanh", "none"]),
        Preset::Quick => (&[1, 8, 128], &[2048, 4096, 13824], &[DType::Bf16], &[]),
        Preset::Full => {
            (&[1, 2, 8, 32, 128, 512, 2048], &[2048, 4096, 8192, 13824, 16384, 32768], &[DType::Bf16], &[])
        }
    };
    vec![
        Dimension::new("tokens", tokens),
        Dimension::new("d", d),
        Dimension::new("dtype", dtypes),
        Dimension::new("approximate", forms),
        Dimension::optional(VALUES),
    ]
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    let extremes = Values::grid(
        &Values::EXTREMES,
        [Dimension::new("d", &[2100]), Dimension::new("approximate", &["tanh"])],
    );
    if preset == Preset::Check { vec![extremes] } else { Vec::new() }
}

struct Gate {
    config: Config,
    x: HostTensor,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let mut config = Config::new(dimensions.get("dtype")?, dimensions.size("tokens")?, dimensions.size("d")?);
    config.approximate = dimensions.optional("approximate")?.unwrap_or_default();
    let values = Values::of(dimensions)?;
    let x = values.tensor(
        Role { mean: 8, power: 0.5 },
        config.dtype,
        &[config.max_rows, 2 * config.d],
        seed,
        1.0,
    )?;
    Ok(Box::new(Gate { config, x }))
}

impl Gate {
    fn expected(&self) -> Result<Expected> {
        reference::gelu_sparse::expected(&self.x, &self.config)
    }
}

impl Case for Gate {
    fn footprint(&self, _: &str) -> Footprint {
        let Config { max_rows, d, .. } = self.config;
        let tensors = Footprint::of(&self.config.tensors(self.x.shape()));
        tensors.checking(&[max_rows.min(rayon::current_num_threads()), 3, d, size_of::<f64>()])
    }

    fn work(&self, _: &str) -> Work {
        let Config { dtype, max_rows, d, .. } = self.config;
        Work { flops: None, bytes: Some(3.0 * (max_rows * d * dtype.size()) as f64) }
    }

    fn run_reference(&self) -> Result<()> {
        self.expected()?.evaluate().map(drop)
    }

    fn plan(&self, context: &Context, variant: &str) -> Result<Option<Plan>> {
        let inspect = if variant == "fused" { GeluSparse::inspect } else { Op::<Unfused>::inspect };
        inspect(context, &self.config).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let (config, expected, sources) =
            (self.config.clone(), vec![self.expected()?], Sources::new().with("x", &self.x));
        let placed = Placed::new(context, &sources.signature::<GeluSparseKernels>(&config)?, &sources)?;
        Ok(Box::new(move |context, variant| {
            Ok(match variant {
                "fused" => Trial::new(GeluSparse::new(context, &config)?, &placed, expected.clone()),
                _ => Trial::new(Op::<Unfused>::new(context, &config)?, &placed, expected.clone()),
            })
        }))
    }
}
