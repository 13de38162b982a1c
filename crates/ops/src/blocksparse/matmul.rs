//! The three block-sparse products, and their gradients, which are products of the same three kinds.

use super::Layout;
use super::dense_result::DenseResult;
use super::sparse_result::SparseResult;
use super::unstaged::Unstaged;
use crate::parts::gemm::Operands;
use crate::{checked_call, operator, planned_backward, product_gradients};
use wgsparse_gpu::{
    Call, Context, DType, Plan, Planner, PreparedCall, Result, Shader, Tensor, TensorSpec, named_choices,
};

/// Which of `c`, `a` and `b`, in that order, is sparse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// `c` is sparse.
    Sdd,
    /// `a` is sparse.
    Dsd,
    /// `b` is sparse.
    Dds,
}
named_choices!(Mode, "mode", { Sdd => "sdd", Dsd => "dsd", Dds => "dds" });

/// What a [`Matmul`] is planned for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MatmulConfig {
    /// The type of every tensor.
    pub dtype: DType,
    /// Which tensor is sparse.
    pub mode: Mode,
    /// That tensor's blocks as it is stored, before any transpose.
    pub layout: Layout,
    /// The dimension that the layout leaves open: K for `Sdd`, N for `Dsd` and M for `Dds`.
    pub size: usize,
    /// Z; 1 by default.
    pub batch: usize,
    /// Whether `a` is stored as K × M.
    pub trans_a: bool,
    /// Whether `b` is stored as N × K.
    pub trans_b: bool,
    /// Whether to plan [`Matmul::record_backward`] too.
    pub backward: bool,
}

impl MatmulConfig {
    /// One batch without transposes, forward only.
    pub fn new(dtype: DType, mode: Mode, layout: &Layout, size: usize) -> Self {
        Self {
            dtype,
            mode,
            layout: layout.clone(),
            size,
            batch: 1,
            trans_a: false,
            trans_b: false,
            backward: false,
        }
    }

    /// The shapes of `a`, `b` and `c`, and so of their gradients.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        let [batch, heads, rows, cols] = self.layout.dense_shape(self.batch);
        let turned =
            |[rows, cols]: [usize; 2], transposed| if transposed { [cols, rows] } else { [rows, cols] };
        let [m, n, k] =
            match (self.mode, turned([rows, cols], self.trans_a), turned([rows, cols], self.trans_b)) {
                (Mode::Sdd, ..) => [rows, cols, self.size],
                (Mode::Dsd, [m, k], _) => [m, self.size, k],
                (Mode::Dds, _, [k, n]) => [self.size, n, k],
            };
        let matrices = [turned([m, k], self.trans_a), turned([k, n], self.trans_b), [m, n]];
        let mut shapes = matrices.map(|[rows, cols]| [batch, heads, rows, cols]);
        shapes[self.sparse_role()] = self.layout.sparse_shape(batch);
        shapes
    }

    /// `a`, `b` and `c`.
    pub fn tensors(&self) -> Vec<TensorSpec> {
        let [a, b, c] = self.shapes();
        vec![
            TensorSpec::input("a", self.dtype, &a),
            TensorSpec::input("b", self.dtype, &b),
            TensorSpec::output("c", self.dtype, &c),
        ]
    }

    /// The tensors of the backward call, or none without `backward`: `a`, `b`, `dc`, `da` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        product_gradients(&self.tensors(), self.backward, ["dc", "da", "db"])
    }

    fn sparse_role(&self) -> Role {
        match self.mode {
            Mode::Sdd => C,
            Mode::Dsd => A,
            Mode::Dds => B,
        }
    }
}

/// The tensors of [`Matmul::record`], with the shapes of [`MatmulConfig::shapes`].
#[derive(Clone, Copy, Debug)]
pub struct MatmulTensors<'a> {
    /// The left operand.
    pub a: &'a Tensor,
    /// The right operand.
    pub b: &'a Tensor,
    /// The output.
    pub c: &'a Tensor,
}

/// The tensors of [`Matmul::record_backward`]. Each gradient has the shape and storage of its tensor.
#[derive(Clone, Copy, Debug)]
pub struct MatmulGradients<'a> {
    /// As in the forward call.
    pub a: &'a Tensor,
    /// As in the forward call.
    pub b: &'a Tensor,
    /// The gradient of `c`.
    pub dc: &'a Tensor,
    /// Output: the gradient of `a`.
    pub da: &'a Tensor,
    /// Output: the gradient of `b`.
    pub db: &'a Tensor,
}

/// `c = op(a)·op(b)` for each batch and head, where one of the three tensors is block-sparse.
///
/// ```
/// use wgsparse::blocksparse::{Layout, Matmul, MatmulConfig, MatmulTensors, Mode};
/// use wgsparse::{Context, ContextOptions, DType, HostTensor};
///
/// let context = Context::new(&ContextOptions::with_software_fallback())?;
/// let config = MatmulConfig::new(DType::F16, Mode::Dsd, &Layout::causal(16, 2)?, 1);
/// let matmul = Matmul::new(&context, &config)?;
///
/// let [a_shape, b_shape, c_shape] = config.shapes();
/// let a = context.upload(&HostTensor::from_f32(DType::F16, &a_shape, &[1.0; 3 * 16 * 16])?)?;
/// let b = context.upload(&HostTensor::from_f32(DType::F16, &b_shape, &[1.0; 32])?)?;
/// let c = context.zeros(DType::F16, &c_shape)?;
/// context.submit(|encoder| matmul.record(encoder, &MatmulTensors { a: &a, b: &b, c: &c }))?;
/// assert_eq!(context.download(&c)?.to_f32()[15..17], [16.0, 32.0]);
/// # Ok::<(), wgsparse::Error>(())
/// ```
pub struct Matmul {
    context: Context,
    config: MatmulConfig,
    plan: Plan,
    forward: Step,
    backward: Option<[Step; 2]>,
}

/// A place in `[a, b, c]`. A gradient has the role of its tensor.
type Role = usize;
const A: Role = 0;
const B: Role = 1;
const C: Role = 2;

/// A tensor, and whether it enters a product transposed.
type Factor = (Role, bool);

/// One product: the roles of its left operand, its right operand and its result.
struct Step {
    roles: [Role; 3],
    kernels: Kernels,
}

enum Kernels {
    Sparse(SparseResult),
    Dense(DenseResult),
    Unstaged(Unstaged),
}

operator!(Matmul, MatmulConfig);

impl Matmul {
    fn design(planner: &mut Planner, config: &MatmulConfig) -> Result<Self> {
        let (a, b, dc) = ((A, config.trans_a), (B, config.trans_b), (C, false));
        let forward = Step::plan(planner, config, "product", [a, b], C)?;
        let transpose = |(role, transposed): Factor| (role, !transposed);
        let mut gradient = |name, (role, transposed): Factor, [left, right]: [Factor; 2]| {
            let factors = if transposed { [transpose(right), transpose(left)] } else { [left, right] };
            Step::plan(planner, config, name, factors, role)
        };
        let mut backward = None;
        if config.backward {
            backward = Some([gradient("da", a, [dc, transpose(b)])?, gradient("db", b, [transpose(a), dc])?]);
        }
        Ok(Self {
            context: planner.context().clone(),
            config: config.clone(),
            plan: planner.plan(),
            forward,
            backward,
        })
    }

    /// Records the product.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, tensors: &MatmulTensors) -> Result<()> {
        self.call(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record`](Self::record) would record, to be encoded many times.
    pub fn prepare(&self, tensors: &MatmulTensors) -> Result<PreparedCall> {
        self.call(tensors).map(PreparedCall::from)
    }

    /// Records both gradients.
    pub fn record_backward(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        tensors: &MatmulGradients,
    ) -> Result<()> {
        self.call_backward(tensors)?.record(encoder)
    }

    /// Validates and binds what [`record_backward`](Self::record_backward) would record, to be encoded many times.
    pub fn prepare_backward(&self, tensors: &MatmulGradients) -> Result<PreparedCall> {
        self.call_backward(tensors).map(PreparedCall::from)
    }

    pub fn call(&self, &MatmulTensors { a, b, c }: &MatmulTensors) -> Result<Call> {
        let mut call = checked_call(&self.context, &self.config.tensors(), [a, b, c])?;
        self.forward.add(&mut call, &self.config, [a, b, c])?;
        Ok(call)
    }

    pub fn call_backward(&self, &MatmulGradients { a, b, dc, da, db }: &MatmulGradients) -> Result<Call> {
        let [of_a, of_b] = planned_backward(self.backward.as_ref())?;
        let mut call = checked_call(&self.context, &self.config.gradients(), [a, b, dc, da, db])?;
        of_a.add(&mut call, &self.config, [da, b, dc])?;
        of_b.add(&mut call, &self.config, [a, db, dc])?;
        Ok(call)
    }
}

impl Step {
    fn plan(
        planner: &mut Planner,
        config: &MatmulConfig,
        name: &'static str,
        [left, right]: [Factor; 2],
        result: Role,
    ) -> Result<Self> {
        let (roles, sparse) = ([left.0, right.0, result], config.sparse_role());
        let operands =
            Operands { left_transposed: left.1, right_transposed: !right.1, ..Operands::default() };
        let mode = match sparse {
            _ if sparse == result => Mode::Sdd,
            _ if sparse == left.0 => Mode::Dsd,
            _ => Mode::Dds,
        };
        let (names, shapes, layout) = (["a", "b", "c"], config.shapes(), &config.layout);
        let pieces = roles.iter().map(|&role| planner.pieces(names[role], &shapes[role]));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let shader = |path| {
            let slots = names.into_iter().zip(&pieces);
            slots.fold(Shader::new(name, path), |shader, (slot, &pieces)| shader.spanning(slot, pieces))
        };
        let fixable = |path| {
            shader(path)
                .param("heads", layout.sparsity.heads)
                .param("stored", layout.batch_stride(config.batch))
                .fixing(names.into_iter().zip(roles.map(|role| shapes[role][3])))
        };
        let unstaged = match pieces == [1; 3] {
            true => Unstaged::plan(planner, config, fixable, mode, operands)?,
            false => None,
        };
        let kernels = match (unstaged, mode) {
            (Some(unstaged), _) => Kernels::Unstaged(unstaged),
            (None, Mode::Sdd) => {
                let shader = shader("blocksparse/sparse_result.wgsl");
                Kernels::Sparse(SparseResult::plan(planner, config, shader, operands)?)
            }
            (None, _) => {
                let shader = fixable("blocksparse/dense_result.wgsl");
                Kernels::Dense(DenseResult::plan(planner, config, shader, operands, mode == Mode::Dsd)?)
            }
        };
        Ok(Self { roles, kernels })
    }

    fn add(&self, call: &mut Call, config: &MatmulConfig, by_role: [&Tensor; 3]) -> Result<()> {
        let tensors = self.roles.map(|role| by_role[role]);
        match &self.kernels {
            Kernels::Sparse(kernels) => kernels.add(call, config, tensors),
            Kernels::Dense(kernels) => kernels.add(call, tensors),
            Kernels::Unstaged(kernel) => kernel.add(call, tensors),
        }
    }
}
