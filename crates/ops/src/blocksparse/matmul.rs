//! The three block-sparse products, and their gradients, which are products of the same three kinds.

use serde::{Deserialize, Serialize};
use wgsparse_gpu::{
    Call, DType, Differentiable, Named, Op, Operator, Planner, Result, Shader, Tensor, TensorSpec,
    named_choices, tensors,
};

use super::Layout;
use super::dense_result::DenseResult;
use super::in_registers::InRegisters;
use super::sparse_result::SparseResult;
use crate::parts::gemm::Operands;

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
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
    /// Whether to plan `Matmul::record_backward` too.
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
        MatmulTensors::specs(self.dtype, self.shapes())
    }

    /// The tensors of the backward call, or none without `backward`: `a`, `b`, `dc`, `da` and `db`.
    pub fn gradients(&self) -> Vec<TensorSpec> {
        if self.backward { MatmulGradients::specs(self.dtype, self.shapes()) } else { Vec::new() }
    }

    fn sparse_role(&self) -> Role {
        match self.mode {
            Mode::Sdd => C,
            Mode::Dsd => A,
            Mode::Dds => B,
        }
    }
}

tensors! {
    /// The tensors of `Matmul::record`, with the shapes of [`MatmulConfig::shapes`].
    pub struct MatmulTensors<'a>(dtype: DType, shapes: [[usize; 4]; 3]) {
        /// The left operand.
        pub a: &'a Tensor = TensorSpec::input(dtype, &shapes[A]),
        /// The right operand.
        pub b: &'a Tensor = TensorSpec::input(dtype, &shapes[B]),
        /// The output.
        pub c: &'a Tensor = TensorSpec::output(dtype, &shapes[C]),
    }
}

tensors! {
    /// The tensors of `Matmul::record_backward`. Each gradient has the shape and storage of its tensor.
    pub struct MatmulGradients<'a>(dtype: DType, shapes: [[usize; 4]; 3]) {
        /// As in the forward call.
        pub a: &'a Tensor = TensorSpec::input(dtype, &shapes[A]),
        /// As in the forward call.
        pub b: &'a Tensor = TensorSpec::input(dtype, &shapes[B]),
        /// The gradient of `c`.
        pub dc: &'a Tensor = TensorSpec::input(dtype, &shapes[C]),
        /// Output: the gradient of `a`.
        pub da: &'a Tensor = a.as_output(),
        /// Output: the gradient of `b`.
        pub db: &'a Tensor = b.as_output(),
    }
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
pub type Matmul = Op<MatmulKernels>;

/// The kernels of a [`Matmul`].
pub struct MatmulKernels {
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
    InRegisters(InRegisters),
}

impl MatmulKernels {
    /// `name` is that of the forward product's kernel.
    pub(crate) fn named(planner: &mut Planner, config: &MatmulConfig, name: &'static str) -> Result<Self> {
        let (a, b, dc) = ((A, config.trans_a), (B, config.trans_b), (C, false));
        let forward = Step::plan(planner, config, name, [a, b], C)?;
        let transpose = |(role, transposed): Factor| (role, !transposed);
        let mut gradient = |name, (role, transposed): Factor, [left, right]: [Factor; 2]| {
            let factors = if transposed { [transpose(right), transpose(left)] } else { [left, right] };
            Step::plan(planner, config, name, factors, role)
        };
        let mut backward = None;
        if config.backward {
            backward = Some([gradient("da", a, [dc, transpose(b)])?, gradient("db", b, [transpose(a), dc])?]);
        }
        Ok(Self { forward, backward })
    }
}

impl Operator for MatmulKernels {
    const NAME: &'static str = "blocksparse-matmul";
    type Config = MatmulConfig;
    type Tensors<'a> = MatmulTensors<'a>;

    fn dtype(config: &MatmulConfig) -> DType {
        config.dtype
    }

    fn signature(config: &MatmulConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.tensors())
    }

    fn plan(planner: &mut Planner, config: &MatmulConfig) -> Result<Self> {
        Self::named(planner, config, "product")
    }

    fn dispatch(
        &self,
        config: &MatmulConfig,
        call: &mut Call,
        &MatmulTensors { a, b, c }: &MatmulTensors,
    ) -> Result<()> {
        self.forward.add(call, config, [a, b, c])
    }
}

impl Differentiable for MatmulKernels {
    type Gradients<'a> = MatmulGradients<'a>;

    fn backward_signature(config: &MatmulConfig, _: &Named) -> Result<Vec<TensorSpec>> {
        Ok(config.gradients())
    }

    fn dispatch_backward(
        &self,
        config: &MatmulConfig,
        call: &mut Call,
        &MatmulGradients { a, b, dc, da, db }: &MatmulGradients,
    ) -> Result<()> {
        let [of_a, of_b] = self.backward.as_ref().expect("it was planned");
        of_a.add(call, config, [da, b, dc])?;
        of_b.add(call, config, [a, db, dc])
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
        let operands = Operands { left_mn_major: left.1, right_mn_major: !right.1, ..Operands::default() };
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
        let in_registers = match pieces == [1; 3] {
            true => InRegisters::plan(planner, config, fixable, mode, operands)?,
            false => None,
        };
        let kernels = match (in_registers, mode) {
            (Some(in_registers), _) => Kernels::InRegisters(in_registers),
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
            Kernels::InRegisters(kernel) => kernel.add(call, tensors),
        }
    }
}
