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

use super::{check_rows, checked_call, operator};
use crate::parts::gemm::{Operands, Problem, Product};
use wgsparse_gpu::{
    Call, Context, DType, Plan, Planner, PreparedCall, Result, Shader, Tensor, TensorSpec, row_segments,
};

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

    /// `a`, `b` and `c` of a call with `m` rows.
    pub fn tensors(&self, m: usize) -> Vec<TensorSpec> {
        let stored = |rows, cols, transposed| {
            [&self.batch[..], &if transposed { [cols, rows] } else { [rows, cols] }].concat()
        };
        vec![
            TensorSpec::input("a", self.dtype, &stored(m, self.k, self.trans_a)),
            TensorSpec::input("b", self.dtype, &stored(self.k, self.n, self.trans_b)),
            TensorSpec::output("c", self.dtype, &stored(m, self.n, false)),
        ]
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
    /// The bindings that the kernel has for `a`, `b` and `c`.
    pieces: [usize; 3],
}

operator!(Dense, Config);

impl Dense {
    fn design(planner: &mut Planner, config: &Config) -> Result<Self> {
        let mut shader = Shader::new("product", "dense/product.wgsl");
        let mut pieces = [0; 3];
        for (spec, pieces) in config.tensors(config.max_rows).iter().zip(&mut pieces) {
            *pieces = planner.pieces(spec.name, &spec.shape)?;
            shader = shader.spanning(spec.name, *pieces);
        }
        let operands = Operands {
            left_transposed: config.trans_a,
            right_transposed: !config.trans_b,
            ..Operands::default()
        };
        let problem = Problem::new([config.max_rows, config.n, config.k], config.batch.iter().product());
        let product = Product::plan(planner, "dense", shader, operands, problem)?;
        product.check_depth(planner, config.k)?;
        Ok(Self {
            context: planner.context().clone(),
            config: config.clone(),
            plan: planner.plan(),
            product,
            pieces,
        })
    }

    /// Records one call.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &Tensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &Tensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &Tensors { a, b, c }: &Tensors) -> Result<Call> {
        let Config { max_rows, n, k, ref batch, trans_a, .. } = self.config;
        let m = c.shape().get(batch.len()).copied().unwrap_or(max_rows);
        check_rows("c", m, max_rows)?;
        let mut call = checked_call(&self.context, &self.config.tensors(m), [a, b, c])?;
        let products: usize = batch.iter().product();
        let mut add = |a: &Tensor, c: &Tensor, m: usize| {
            let launch = call.launch(&self.product.kernel, products * self.product.tiles(m, n));
            launch.bind("a", a).bind("b", b).bind("c", c).param("m", m).param("n", n).param("k", k).add()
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
        Ok(call)
    }
}
