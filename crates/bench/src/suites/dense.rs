//! The dense product c = a·bᵀ.

use wgsparse_gpu::{Context, DType, HostTensor, Plan, Result, with};
use wgsparse_ops::dense::{Config, Dense, DenseKernels};
use wgsparse_reference as reference;
use wgsparse_reference::{Expected, Sources};

use crate::measure::footprint::Footprint;
use crate::measure::results::Mode;
use crate::measure::subject::subject;
use crate::measure::suite::{Case, Dimension, Dimensions, Prepare, Preset, Suite, Work};
use crate::suites::values::{Role, VALUES, Values};

pub const SUITE: Suite = Suite {
    name: "dense",
    operators: &[],
    #[cfg(feature = "run")]
    commands: &[],
    mode: Mode::Hot,
    variants: &["dense"],
    flags: &[
        ("size", "M, N and K at once"),
        super::DTYPE_FLAG,
        ("m", "M alone"),
        ("n", "N alone"),
        ("k", "K alone"),
        super::VALUES_FLAG,
    ],
    dimensions,
    grids,
    case,
};

fn dimensions(preset: Preset) -> Vec<Dimension> {
    let sizes: &[usize] = match preset {
        Preset::Check => &[1, 67, 300],
        Preset::Quick => &[16, 32, 64, 96, 128, 256],
        Preset::Full => &[128, 512, 1024, 2048, 4096, 8192],
    };
    let listed = [Dimension::new("size", sizes), Dimension::new("dtype", &DType::FLOATS)];
    listed.into_iter().chain(["m", "n", "k", VALUES].map(Dimension::optional)).collect()
}

fn grids(preset: Preset) -> Vec<Vec<Dimension>> {
    if preset != Preset::Check {
        return Vec::new();
    }
    let long_sums = [
        Dimension::new("size", &[4]),
        Dimension::new("k", &[1024, 200_000]),
        Dimension::new("dtype", &[DType::F32]),
    ];
    vec![
        Values::grid(&Values::EXTREMES, [Dimension::new("size", &[67])]),
        Values::grid(&[Values::Equal], long_sums),
    ]
}

struct Product {
    config: Config,
    a: HostTensor,
    b: HostTensor,
    /// Whether M, N and K each have a flag of their own.
    has_every_side: bool,
}

fn case(dimensions: &Dimensions, seed: u32) -> Result<Box<dyn Case>> {
    let side = |name| dimensions.size_or(name, dimensions.size("size")?);
    let (dtype, m, n, k) = (dimensions.get("dtype")?, side("m")?, side("n")?, side("k")?);
    let config = with!(Config::new(dtype, m, n, k), trans_b = true);
    let (specs, seeds) = (config.tensors(m), super::seeds::<2>(seed));
    let values = Values::of(dimensions)?;
    let [a, b] = [0, 1]
        .map(|place| values.tensor(Role::OPERANDS[place], dtype, &specs[place].shape, seeds[place], 1.0));
    let has_every_side = ["m", "n", "k"].into_iter().all(|name| dimensions.0.contains_key(name));
    Ok(Box::new(Product { config, a: a?, b: b?, has_every_side }))
}

impl Product {
    fn expected(&self) -> Expected {
        reference::dense::product(&self.a, &self.b, false, true)
    }
}

impl Case for Product {
    fn ignores(&self, dimension: &str, _: &str) -> bool {
        dimension == "size" && self.has_every_side
    }

    fn footprint(&self, _: &str) -> Footprint {
        let Config { max_rows: m, n, k, .. } = self.config;
        Footprint::of(&self.config.tensors(m)).checking_product([m, n, k])
    }

    fn work(&self, _: &str) -> Work {
        let [m, n, k] = [self.config.max_rows, self.config.n, self.config.k].map(|size| size as f64);
        Work {
            flops: Some(2.0 * m * n * k),
            bytes: Some((m * k + n * k + m * n) * self.config.dtype.size() as f64),
        }
    }

    fn run_reference(&self) -> Result<()> {
        self.expected().evaluate().map(drop)
    }

    fn plan(&self, context: &Context, _: &str) -> Result<Option<Plan>> {
        Dense::inspect(context, &self.config).map(Some)
    }

    fn load(&self, context: &Context) -> Result<Prepare> {
        let sources = Sources::new().with("a", &self.a).with("b", &self.b);
        subject::<DenseKernels>(self.config.clone()).load(context, &sources, vec![self.expected()])
    }
}
