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

#[cfg(test)]
mod tests;

use super::gemm::{Operands, Problem, Product};
use super::{check_rows, operator};
use crate::gpu::{Call, Planner, Shader};
use crate::{Context, DType, Plan, Result, Tensor};

/// The type and shapes of a [`Dense`] product.
#[derive(Clone, Debug)]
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

    /// The shapes of `a`, `b` and `c`.
    pub(crate) fn shapes(&self, m: usize) -> [Vec<usize>; 3] {
        let stored = |rows, cols, transposed| {
            [&self.batch[..], &if transposed { [cols, rows] } else { [rows, cols] }].concat()
        };
        [stored(m, self.k, self.trans_a), stored(self.k, self.n, self.trans_b), stored(m, self.n, false)]
    }
}

/// The tensors of one call.
#[derive(Clone, Copy, Debug)]
pub struct Tensors<'a> {
    /// `[.., M, K]`, or `[.., K, M]` with `trans_a`.
    pub a: &'a Tensor,
    /// `[.., K, N]`, or `[.., N, K]` with `trans_b`.
    pub b: &'a Tensor,
    /// The output, `[.., M, N]`.
    pub c: &'a Tensor,
}

/// A planned dense product.
pub struct Dense {
    context: Context,
    config: Config,
    plan: Plan,
    product: Product,
}

operator!(Dense, Config);

impl Dense {
    fn design(planner: &mut Planner, config: &Config) -> Result<Self> {
        let mut shader = Shader::new("product", "dense/product.wgsl");
        for (name, shape) in ["a", "b", "c"].into_iter().zip(config.shapes(config.max_rows)) {
            shader = shader.spanning(name, planner.pieces(name, &shape)?);
        }
        let operands = Operands {
            left_transposed: config.trans_a,
            right_transposed: !config.trans_b,
            ..Operands::default()
        };
        let problem = Problem::new([config.max_rows, config.n, config.k], config.batch.iter().product());
        let product = Product::plan(planner, "dense", shader, operands, problem)?;
        product.check_depth(planner, config.k)?;
        Ok(Self { context: planner.context().clone(), config: config.clone(), plan: planner.plan(), product })
    }

    /// Records one call.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &Tensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    pub(crate) fn call(&self, &Tensors { a, b, c }: &Tensors) -> Result<Call> {
        let Config { dtype, max_rows, n, k, ref batch, .. } = self.config;
        let m = c.shape().get(batch.len()).copied().unwrap_or(max_rows);
        check_rows("c", m, max_rows)?;
        let [a_shape, b_shape, c_shape] = self.config.shapes(m);
        let mut call = Call::new(&self.context);
        call.input("a", a, dtype, &a_shape)?;
        call.input("b", b, dtype, &b_shape)?;
        call.output("c", c, dtype, &c_shape)?;

        let tiles = batch.iter().product::<usize>() * self.product.tiles(m, n);
        let launch = call.launch(&self.product.kernel, tiles).bind("a", a).bind("b", b).bind("c", c);
        launch.param("m", m).param("n", n).param("k", k).add()?;
        Ok(call)
    }
}
