//! The sparse GELU gate of Gemma 3n.
//!
//! Each row of `x` is a gate g followed by u. With the gate's mean μ and deviation σ,
//! `y = gelu(max(g − (μ + m·σ), 0))·u`.
//!
//! ```
//! use wgsparse::gelu_sparse::{Config, GeluSparse, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let mut config = Config::new(DType::Bf16, 16, 2);
//! config.std_multiplier = 0.5;
//! let gate = GeluSparse::new(&context, &config)?;
//!
//! // μ = 20 and σ = 20, so the cutoff is 30.
//! let x = context.upload(&HostTensor::from_f32(DType::Bf16, &[1, 4], &[0.0, 40.0, 3.0, 2.0])?)?;
//! let y = context.zeros(DType::Bf16, &[1, 2])?;
//! context.submit(|encoder| gate.record(encoder, &Tensors { x: &x, y: &y }))?;
//! assert_eq!(context.download(&y)?.to_f32(), [0.0, 20.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

mod split;

use serde::{Deserialize, Serialize};
use wgsparse_gpu::host::shape::{rows_and_cols, with_cols};
use wgsparse_gpu::{
    Call, DType, Error, Kernel, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorSpec,
    named_choices, row_segments, tensors,
};

use split::{Geometry, Split};

/// A plan for more rows than this also gets a kernel for calls of this many: those of decoding.
const FEW_ROWS: usize = 8;

/// The form of GELU, named as PyTorch names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approximate {
    /// ½z(1 + tanh(√(2/π)(z + 0.044715z³))).
    #[default]
    Tanh,
    /// ½z(1 + erf(z/√2)).
    None,
}
named_choices!(Approximate, "approximation", { Tanh => "tanh", None => "none" });

/// What a [`GeluSparse`] is planned for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of `x` and `y`.
    pub dtype: DType,
    /// The most rows in one call.
    pub max_rows: usize,
    /// The width of `y`, which is half that of `x`.
    pub d: usize,
    /// How many deviations above its mean a gate is cut off. The default keeps about 5% of normal values.
    pub std_multiplier: f32,
    /// The form of GELU.
    pub approximate: Approximate,
}

impl Config {
    /// Gemma 3n's multiplier.
    pub const STD_MULTIPLIER: f32 = 1.644_853_6;

    /// The gate as Gemma 3n has it.
    pub fn new(dtype: DType, max_rows: usize, d: usize) -> Self {
        Self { dtype, max_rows, d, std_multiplier: Self::STD_MULTIPLIER, approximate: Approximate::Tanh }
    }

    /// `x` and `y` of a call whose `x` has the leading dimensions of `x_shape`.
    pub fn tensors(&self, x_shape: &[usize]) -> Vec<TensorSpec> {
        Tensors::specs(self, x_shape)
    }

    /// Refuses a configuration that no device could run.
    pub fn validate(&self) -> Result<()> {
        if !self.std_multiplier.is_finite() {
            return Err(Error::invalid(format!(
                "the std multiplier must be finite, from {:e} to {:e}, not {}",
                f32::MIN,
                f32::MAX,
                self.std_multiplier
            )));
        }
        Ok(())
    }

    /// Refuses rows that the device cannot hold.
    #[doc(hidden)]
    pub fn check_size(&self, planner: &Planner) -> Result<()> {
        planner.pieces(Tensors::NAMES.x, &[self.max_rows.max(1), self.d.saturating_mul(2)]).map(drop)
    }

    /// The 16-byte chunks of a row of `y`.
    #[doc(hidden)]
    pub fn chunks(&self) -> usize {
        self.d.div_ceil(self.dtype.per_chunk())
    }

    /// The bytes by which u misses the start of a chunk.
    #[doc(hidden)]
    pub fn skew(&self) -> usize {
        self.d * self.dtype.size() % 16
    }
}

/// The shape of `y` for an `x` of this shape.
#[doc(hidden)]
pub fn output_shape(x: &[usize]) -> Result<Vec<usize>> {
    let cols = rows_and_cols(x).1;
    if !cols.is_multiple_of(2) {
        let problem = format!("the last dimension must be even, a gate and then u, but the shape is {x:?}");
        return Err(Error::tensor("x", problem));
    }
    Ok([&x[..x.len() - 1], &[cols / 2]].concat())
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, x_shape: &[usize]) {
        /// The input, `[..., 2d]`.
        pub x: &'a Tensor = TensorSpec::input(config.dtype, &with_cols(x_shape, config.d.saturating_mul(2))),
        /// The output, `[..., d]`.
        pub y: &'a Tensor = TensorSpec::output(config.dtype, &with_cols(x_shape, config.d)),
    }
}

/// The planned operator. It runs one kernel and holds no scratch memory.
pub type GeluSparse = Op<GeluSparseKernels>;

/// The kernels of a [`GeluSparse`].
pub struct GeluSparseKernels {
    /// A call takes the first that fits it; the last fits all. There is none when d is 0.
    variants: Vec<Variant>,
}

struct Variant {
    kernel: Kernel,
    parts: usize,
    /// With a limit, it takes only that many rows, and only those that lie tightly from a binding's start.
    tight_rows: Option<usize>,
}

impl Operator for GeluSparseKernels {
    const NAME: &'static str = "gelu-sparse";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn validate(config: &Config) -> Result<()> {
        config.validate()
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let x = given.shape_up_to(Tensors::NAMES.x, config.max_rows)?;
        Ok(config.tensors(x))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        config.check_size(planner)?;
        let mut variants = Vec::new();
        if config.d > 0 {
            let (rows, chunks) = (config.max_rows, config.chunks());
            let geometry = Split::choose(planner, rows, chunks).fit(chunks);
            let few = Split::built_in(planner.capabilities(), FEW_ROWS, chunks).fit(chunks);
            if rows > FEW_ROWS && few != geometry {
                variants.push(Variant::new(planner, config, "gate, few rows", few, Some(FEW_ROWS))?);
            }
            variants.push(Variant::new(planner, config, "gate", geometry, Some(rows))?);
            variants.push(Variant::new(planner, config, "gate, any pitch", geometry, None)?);
            if geometry.streams {
                planner.note("a gate this wide does not stay on chip, and is read twice");
            }
        }
        Ok(Self { variants })
    }

    fn dispatch(&self, _: &Config, call: &mut Call, tensors: &Tensors) -> Result<()> {
        for rows in row_segments(&[tensors.x, tensors.y], usize::MAX) {
            let (x, y) = (tensors.x.row_range(rows.clone()), tensors.y.row_range(rows.clone()));
            let tight = x.is_tight() && y.is_tight();
            // Pieces keep to the order of summation that the whole call has.
            let fits =
                |variant: &&Variant| variant.tight_rows.is_none_or(|most| tight && tensors.x.rows() <= most);
            if let Some(Variant { kernel, parts, .. }) = self.variants.iter().find(fits) {
                call.launch(kernel, rows.len() * parts).bind_all(&Tensors { x: &x, y: &y }).add()?;
            }
        }
        Ok(())
    }
}

/// The compile-time parameters of `shaders/gelu_sparse/fused.wgsl`.
#[derive(Serialize)]
struct Constants {
    #[serde(flatten)]
    geometry: Geometry,
    width: usize,
    skew: usize,
    multiplier: f32,
    is_tanh: bool,
    is_tight: bool,
    /// Whether the first try rounds by a multiply-add (`quick.wgsl`).
    rounds_quickly: bool,
}

impl Variant {
    fn new(
        planner: &mut Planner,
        config: &Config,
        name: &'static str,
        geometry: Geometry,
        tight_rows: Option<usize>,
    ) -> Result<Self> {
        let Geometry { threads, parts, streams, .. } = geometry;
        let shader = Shader::new(name, "gelu_sparse/fused.wgsl").constants(Constants {
            geometry,
            width: config.d,
            skew: config.skew(),
            multiplier: config.std_multiplier,
            is_tanh: config.approximate == Approximate::Tanh,
            is_tight: tight_rows.is_some(),
            // The largest workgroups are faster without it.
            rounds_quickly: config.dtype == DType::Bf16 && !streams && threads <= 512,
        });
        // The tight kernel does not fold its grid.
        let tight_rows = tight_rows.map(|rows| rows.min(planner.capabilities().grid_width / parts));
        let kernel = planner.kernel(shader.detail(geometry))?;
        check_row_loops(planner, &kernel, config, threads)?;
        Ok(Self { kernel, parts, tight_rows })
    }
}

/// Each loop reads a row, or adds up the sums of subgroups, which have at least four lanes.
#[doc(hidden)]
pub fn check_row_loops(planner: &Planner, kernel: &Kernel, config: &Config, threads: usize) -> Result<()> {
    let trips = config.chunks().div_ceil(threads).max(threads.div_ceil(4 * 4));
    planner.check_loops(kernel, &[trips], format_args!("a gate of {} elements", config.d))
}
