//! The operators. Each validates its configuration, plans its kernels, and records calls.

#![forbid(unsafe_code)]

pub mod attention;
pub mod blocksparse;
pub mod csr;
pub mod dense;
pub mod ffn;
pub mod gelu_sparse;

pub mod grouped_gemm;

pub mod moe;
pub mod parts;
pub mod sigma_schedule;

use wgsparse_gpu::{Call, Context, Tensor, TensorSpec};

/// Gives an operator its constructors, from a private
/// `fn design(&mut Planner, &Config) -> Result<Self>` and a `plan` field.
macro_rules! operator {
    ($operator:ident, $config:ident, $dtype:expr) => {
        impl $operator {
            /// Plans for `config`, compiles the kernels and allocates the scratch memory.
            pub fn new(context: &wgsparse_gpu::Context, config: &$config) -> wgsparse_gpu::Result<Self> {
                let mut planner = Self::planner(context, config)?;
                let operator = Self::design(&mut planner, config)?;
                planner.build()?;
                Ok(operator)
            }

            /// Like [`new`](Self::new), and waits for a browser's compile and allocation errors, which `new` leaves
            /// to a later call.
            #[allow(dead_code, reason = "some operators are private")]
            pub async fn new_async(
                context: &wgsparse_gpu::Context,
                config: &$config,
            ) -> wgsparse_gpu::Result<Self> {
                let operator = Self::new(context, config);
                context.settle().await.and(operator)
            }

            /// What [`new`](Self::new) would build, without compiling or allocating it.
            pub fn inspect(
                context: &wgsparse_gpu::Context,
                config: &$config,
            ) -> wgsparse_gpu::Result<wgsparse_gpu::Plan> {
                Ok(Self::design(&mut Self::planner(context, config)?, config)?.plan)
            }

            /// The kernels, tiles and scratch memory in use.
            pub fn plan(&self) -> &wgsparse_gpu::Plan {
                &self.plan
            }

            fn planner(
                context: &wgsparse_gpu::Context,
                config: &$config,
            ) -> wgsparse_gpu::Result<wgsparse_gpu::Planner> {
                let dtype_of: fn(&$config) -> wgsparse_gpu::DType = $dtype;
                dtype_of(config).require_float()?;
                Ok(wgsparse_gpu::Planner::new(context, dtype_of(config)))
            }
        }

        impl std::fmt::Debug for $operator {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($operator)).field("plan", &self.plan).finish_non_exhaustive()
            }
        }
    };
    ($operator:ident, $config:ident) => {
        $crate::operator!($operator, $config, |config| config.dtype);
    };
}
use operator;

/// A call whose `tensors` are as `specs`, in the same order, describe them. An optional one may be `None`.
fn checked_call<'a>(
    context: &Context,
    specs: &[TensorSpec],
    tensors: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
) -> wgsparse_gpu::Result<Call> {
    let mut call = Call::new(context);
    for (place, tensor) in tensors.into_iter().enumerate() {
        tensor.into().into_iter().try_for_each(|tensor| call.argument(&specs[place], tensor))?;
    }
    Ok(call)
}

/// The tensors of a product's backward call, from its forward ones: both operands, the gradient of the result,
/// and then the operands' gradients. `names` has the gradients' in that order.
fn product_gradients(forward: &[TensorSpec], backward: bool, names: [&'static str; 3]) -> Vec<TensorSpec> {
    let ([a, b, c], true) = (forward, backward) else { return Vec::new() };
    vec![a.clone(), b.clone(), c.as_input(names[0]), a.as_output(names[1]), b.as_output(names[2])]
}

/// An operator's backward kernels, which exist only if its configuration asked for them.
fn planned_backward<T>(kernels: Option<T>) -> wgsparse_gpu::Result<T> {
    kernels.ok_or_else(|| wgsparse_gpu::Error::invalid("gradients need a plan whose `backward` is true"))
}

/// Fails when a call has more rows than its operator was planned for.
fn check_rows(name: &str, rows: usize, planned: usize) -> wgsparse_gpu::Result<()> {
    if rows > planned {
        return Err(wgsparse_gpu::Error::tensor(
            name,
            format!("has {rows} rows, but the plan allows at most {planned}"),
        ));
    }
    Ok(())
}
