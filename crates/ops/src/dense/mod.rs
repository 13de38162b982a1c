//! The dense product `c = op(a)·op(b)`, on the same main loop as the sparse operators.
//!
//! ```
//! use wgsparse::dense::{Config, Dense, Tensors};
//! use wgsparse::{Context, ContextOptions, DType, HostTensor};
//!
//! let context = Context::new(&ContextOptions::with_software_fallback())?;
//! let a = context.upload(&HostTensor::from_f32(DType::F16, &[1, 2], &[1.0, 2.0])?)?;
//! let b = context.upload(&HostTensor::from_f32(DType::F16, &[2, 2], &[3.0, 4.0, 5.0, 6.0])?)?;
//! let c = context.zeros(DType::F16, &[1, 2])?;
//!
//! let dense = Dense::new(&context, &Config::new(DType::F16, 1, 2, 2))?;
//! context.submit(|encoder| dense.record(encoder, &Tensors { a: &a, b: &b, c: &c }))?;
//! assert_eq!(context.download(&c)?.to_f32(), [13.0, 16.0]);
//! # Ok::<(), wgsparse::Error>(())
//! ```

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorFault, TensorSpec, row_segments,
    tensors,
};

use crate::parts::gemm::{Operands, Problem, Product};

/// The type and shapes of a [`Dense`] product.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The type of all three tensors.
    pub dtype: DType,
    /// The most rows M that `c` will have.
    pub max_rows: usize,
    /// The columns of `c`.
    pub n: usize,
    /// The length of each sum.
    pub k: usize,
    /// Leading dimensions that all three tensors share; none by default.
    pub batch: Vec<usize>,
    /// Whether `a` is stored as `[K, M]`.
    pub trans_a: bool,
    /// Whether `b` is stored as `[N, K]`.
    pub trans_b: bool,
}

impl Config {
    /// A single product without transposes.
    pub fn new(dtype: DType, max_rows: usize, n: usize, k: usize) -> Self {
        Self { dtype, max_rows, n, k, batch: Vec::new(), trans_a: false, trans_b: false }
    }

    /// `a`, `b` and `c` of a call with `m` rows.
    pub fn tensors(&self, m: usize) -> Vec<TensorSpec> {
        Tensors::specs(self, m)
    }

    fn stored(&self, rows: usize, cols: usize, transposed: bool) -> Vec<usize> {
        [&self.batch[..], &if transposed { [cols, rows] } else { [rows, cols] }].concat()
    }
}

tensors! {
    /// The tensors of one call.
    pub struct Tensors<'a>(config: &Config, m: usize) {
        /// `[.., M, K]`, or `[.., K, M]` with `trans_a`.
        pub a: &'a Tensor = TensorSpec::input(config.dtype, &config.stored(m, config.k, config.trans_a)),
        /// `[.., K, N]`, or `[.., N, K]` with `trans_b`.
        pub b: &'a Tensor =
            TensorSpec::input(config.dtype, &config.stored(config.k, config.n, config.trans_b)),
        /// The output, `[.., M, N]`.
        pub c: &'a Tensor = TensorSpec::output(config.dtype, &config.stored(m, config.n, false)),
    }
}

/// A planned dense product.
pub type Dense = Op<DenseKernels>;

/// The kernels of a [`Dense`].
pub struct DenseKernels {
    product: Product,
    /// The bindings that the kernel has for `a`, `b` and `c`.
    pieces: [usize; 3],
}

impl Operator for DenseKernels {
    const NAME: &'static str = "dense";
    type Config = Config;
    type Tensors<'a> = Tensors<'a>;

    fn dtype(config: &Config) -> DType {
        config.dtype
    }

    fn signature(config: &Config, given: &Named) -> Result<Vec<TensorSpec>> {
        let (a, planned) = (Tensors::NAMES.a, config.max_rows);
        // A shape that lacks the dimension is refused by its description.
        let m =
            given.shape(a)?.get(config.batch.len() + usize::from(config.trans_a)).copied().unwrap_or(planned);
        if m > planned {
            return Err(TensorFault::TooManyRows { planned, found: m }.of(a));
        }
        Ok(config.tensors(m))
    }

    fn plan(planner: &mut Planner, config: &Config) -> Result<Self> {
        let mut shader = Shader::new("product", "dense/product.wgsl");
        let mut pieces = [0; 3];
        for (spec, pieces) in config.tensors(config.max_rows).iter().zip(&mut pieces) {
            *pieces = planner.pieces(spec.name, &spec.shape)?;
            shader = shader.spanning(spec.name, *pieces);
        }
        let operands = Operands {
            left_mn_major: config.trans_a,
            right_mn_major: !config.trans_b,
            ..Operands::default()
        };
        let problem = Problem::new([config.max_rows, config.n, config.k], config.batch.iter().product());
        let product = Product::plan(planner, "dense", (shader, ()), operands, problem)?;
        product.check_sum(planner, config.k)?;
        Ok(Self { product, pieces })
    }

    fn dispatch(&self, config: &Config, call: &mut Call, &Tensors { a, b, c }: &Tensors) -> Result<()> {
        let Config { n, k, ref batch, trans_a, .. } = *config;
        let m = c.shape()[batch.len()];
        let products: usize = batch.iter().product();
        let mut add = |a: &Tensor, c: &Tensor, m: usize| {
            let launch = call.launch(&self.product.kernel, products * self.product.tiles(m, n));
            launch.bind_all(&Tensors { a, b, c }).param("m", m).param("n", n).param("k", k).add()
        };
        // A view may cross the end of a binding that a tensor of its size would fit in.
        let fits = a.bindings().len() <= self.pieces[0] && c.bindings().len() <= self.pieces[2];
        if fits || trans_a || products != 1 {
            add(a, c, m)?;
        } else {
            for rows in row_segments(&[a, c], usize::MAX) {
                add(&a.row_range(rows.clone()), &c.row_range(rows.clone()), rows.len())?;
            }
        }
        Ok(())
    }
}
