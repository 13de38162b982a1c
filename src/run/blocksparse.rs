//! `blocksparse-matmul` and `blocksparse-softmax`.

use super::{Operation, Outputs, read_gradient, upload};
use crate::blocksparse::{self, Layout, MatmulConfig, Mode, SoftmaxConfig};
use crate::files::Inputs;
use crate::reference::{SparseProduct, SparseSoftmax};
use crate::shape::Shaped;
use crate::{Context, HostTensor, Result};

const DENSE_FORM: &str = "[Z, H, rows, columns]";
const SPARSE_FORM: &str = "[Z, stored blocks, block, block]";

#[derive(clap::Args)]
pub struct Matmul {
    /// Which of c, a and b is sparse
    #[arg(long, value_name = "sdd|dsd|dds")]
    mode: Mode,
    /// The side of a block
    #[arg(long, value_name = "16|32|64|128")]
    block: usize,
    /// Multiply by the transpose of a
    #[arg(long)]
    trans_a: bool,
    /// Multiply by the transpose of b
    #[arg(long)]
    trans_b: bool,
}

#[derive(clap::Args)]
pub struct Softmax {
    /// The side of a block
    #[arg(long, value_name = "16|32|64|128")]
    block: usize,
    /// The factor of a
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f32,
    /// Mask the entries right of the diagonal
    #[arg(long)]
    causal: bool,
}

/// A layout of two dimensions is every head's; `heads` counts them, given one head's layout.
fn read_layout(inputs: &Inputs, block: usize, heads: impl Fn(&Layout) -> usize) -> Result<Layout> {
    let mask = inputs.mask("layout")?;
    let stored: Vec<bool> = mask.to_i32().iter().map(|&entry| entry != 0).collect();
    let &[rows, cols] = mask.shape() else {
        return Layout::from_mask(block, mask.dims("layout", "[H, R, C] or [R, C]")?, &stored);
    };
    let head = Layout::from_mask(block, [1, rows, cols], &stored)?;
    head.repeated(heads(&head))
}

/// Like `require`, but says what the layout has to do with it.
fn require_fit(
    name: &str,
    tensor: &HostTensor,
    like: &HostTensor,
    shape: &[usize],
    layout: &Layout,
) -> Result<()> {
    if tensor.shape() != shape {
        let (stored, blocks, block) = (layout.stored_blocks(), layout.shape(), layout.block());
        let problem = format!(
            "expected the shape {shape:?}, got {:?}; `layout` stores {stored} of {blocks:?} blocks of {block}",
            tensor.shape()
        );
        return Err(crate::Error::tensor(name, problem));
    }
    tensor.require(name, like.dtype(), shape)
}

impl Operation for Matmul {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "layout", "dc"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.float("b")?);
        let &Self { mode, trans_a, trans_b, .. } = self;
        let (name, dense, by_rows) = match mode {
            Mode::Sdd => ("a", &a, trans_a),
            Mode::Dsd => ("b", &b, trans_b),
            Mode::Dds => ("a", &a, !trans_a),
        };
        let [batch, heads, rows, cols] = dense.dims(name, DENSE_FORM)?;
        let layout = read_layout(inputs, self.block, |_| heads)?;
        let dtype = a.dtype();
        let size = if by_rows { rows } else { cols };
        let config =
            MatmulConfig { batch, trans_a, trans_b, ..MatmulConfig::new(dtype, mode, &layout, size) };
        let [a_shape, b_shape, c_shape] = config.shapes();
        require_fit("a", &a, &a, &a_shape, &layout)?;
        require_fit("b", &b, &a, &b_shape, &layout)?;
        let dc = read_gradient(inputs, "dc", dtype, &c_shape)?;
        let Some(context) = context else {
            let product = SparseProduct::blocksparse(&config, &a, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["da", "db"], dc)));
            return Outputs::evaluate(&expected);
        };

        let matmul = blocksparse::Matmul::new(context, &MatmulConfig { backward: dc.is_some(), ..config })?;
        let (a, b, c) =
            (&upload(context, "a", &a)?, &upload(context, "b", &b)?, &context.zeros(dtype, &c_shape)?);
        context.submit(|encoder| matmul.record(encoder, &blocksparse::MatmulTensors { a, b, c }))?;
        let Some(dc) = dc else {
            return Outputs::download(context, matmul.plan(), &[("c", c)]);
        };
        let dc = &upload(context, "dc", &dc)?;
        let (da, db) = (&context.zeros(dtype, &a_shape)?, &context.zeros(dtype, &b_shape)?);
        context.submit(|encoder| {
            matmul.record_backward(encoder, &blocksparse::MatmulGradients { a, b, dc, da, db })
        })?;
        Outputs::download(context, matmul.plan(), &[("c", c), ("da", da), ("db", db)])
    }
}

impl Operation for Softmax {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "layout", "rel", "dy"]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, rel) = (inputs.float("a")?, inputs.optional_float("rel")?);
        let [batch, stored, ..] = a.dims::<4>("a", SPARSE_FORM)?;
        let heads = |head: &Layout| stored.checked_div(head.stored_blocks()).unwrap_or(1).max(1);
        let layout = read_layout(inputs, self.block, heads)?;
        let (dtype, shape) = (a.dtype(), layout.sparse_shape(batch));
        require_fit("a", &a, &a, &shape, &layout)?;
        let dy = read_gradient(inputs, "dy", dtype, &shape)?;
        let config = SoftmaxConfig {
            batch,
            scale: self.scale,
            causal: self.causal,
            rel_width: rel.as_ref().map(HostTensor::cols),
            backward: dy.is_some(),
            ..SoftmaxConfig::new(dtype, &layout)
        };
        config.validate()?;
        if let Some((rel, rel_shape)) = rel.as_ref().zip(config.rel_shape()) {
            require_fit("rel", rel, &a, &rel_shape, &layout)?;
        }
        let Some(context) = context else {
            let softmax = SparseSoftmax::blocksparse(&config, &a, rel.as_ref());
            let mut expected = vec![softmax.y()];
            expected.extend(
                dy.iter().flat_map(|dy| [Some(softmax.gradient("da", dy)), softmax.drel(dy)]).flatten(),
            );
            return Outputs::evaluate(&expected);
        };

        let softmax = blocksparse::Softmax::new(context, &config)?;
        let (a, y) = (&upload(context, "a", &a)?, &context.zeros(dtype, &shape)?);
        let rel = rel.map(|rel| upload(context, "rel", &rel)).transpose()?;
        context.submit(|encoder| {
            softmax.record(encoder, &blocksparse::SoftmaxTensors { a, rel: rel.as_ref(), y })
        })?;
        let Some(dy) = dy else {
            return Outputs::download(context, softmax.plan(), &[("y", y)]);
        };
        let (dy, da) = (&upload(context, "dy", &dy)?, &context.zeros(dtype, &shape)?);
        let drel = rel.map(|rel| context.zeros(dtype, rel.shape())).transpose()?;
        let gradients = blocksparse::SoftmaxGradients { y, dy, da, drel: drel.as_ref() };
        context.submit(|encoder| softmax.record_backward(encoder, &gradients))?;
        let mut outputs = vec![("y", y), ("da", da)];
        outputs.extend(drel.iter().map(|drel| ("drel", drel)));
        Outputs::download(context, softmax.plan(), &outputs)
    }
}
