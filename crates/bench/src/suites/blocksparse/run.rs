//! `blocksparse-matmul` and `blocksparse-softmax`.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, DType, Error, HostTensor, Result, TensorFault, with};
use wgsparse_ops::blocksparse::{Layout, MatmulConfig, MatmulKernels, Mode, SoftmaxConfig, SoftmaxKernels};
use wgsparse_reference::{Sources, SparseProduct, SparseSoftmax, WithGradients};

use crate::run::{Command, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] =
    &[Command::of::<Matmul>("blocksparse-matmul"), Command::of::<Softmax>("blocksparse-softmax")];

const DENSE_FORM: &str = "[Z, H, rows, columns]";
const SPARSE_FORM: &str = "[Z, stored blocks, block, block]";

/// c = op(a)·op(b), where one of the three is block-sparse: a, b, layout, dc? to c, da, db
#[derive(clap::Args)]
struct Matmul {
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

/// Softmax over each row's stored blocks: a, layout, rel?, dy? to y, da, drel
#[derive(clap::Args)]
struct Softmax {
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
pub fn read_layout(inputs: &Inputs, block: usize, heads: impl Fn(&Layout) -> usize) -> Result<Layout> {
    let mask = inputs.mask("layout")?;
    let stored: Vec<bool> = mask.to_i32().iter().map(|&entry| entry != 0).collect();
    let &[rows, cols] = mask.shape() else {
        return Layout::from_mask(block, mask.dims("layout", "[H, R, C] or [R, C]")?, &stored);
    };
    let head = Layout::from_mask(block, [1, rows, cols], &stored)?;
    head.repeated(heads(&head))
}

/// Says what the layout has to do with a wrong shape.
fn explain(error: Error, layout: &Layout) -> Error {
    let Error::InvalidTensor { fault: TensorFault::Shape { .. }, .. } = error else { return error };
    let (stored, blocks, block) = (layout.stored_blocks(), layout.shape(), layout.block());
    error.because(format!("`layout` stores {stored} of {blocks:?} blocks of {block}"))
}

impl Operation for Matmul {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "b", "layout", "dc"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dc")]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, b) = (inputs.float("a")?, inputs.float("b")?);
        let &Self { mode, trans_a, trans_b, .. } = self;
        let (name, dense, by_rows) = match mode {
            Mode::Sdd => ("a", &a, trans_a),
            Mode::Dsd => ("b", &b, trans_b),
            _ => ("a", &a, !trans_a),
        };
        let [batch, heads, rows, cols] = dense.dims(name, DENSE_FORM)?;
        let layout = read_layout(inputs, self.block, |_| heads)?;
        let (dtype, dc) = (a.dtype(), inputs.optional_float("dc")?);
        let size = if by_rows { rows } else { cols };
        let config = with!(
            MatmulConfig::new(dtype, mode, &layout, size),
            batch,
            trans_a,
            trans_b,
            backward = dc.is_some()
        );
        let sources = Sources::new().with("a", &a).with("b", &b).with("dc", dc.as_ref());
        let job = Job::<WithGradients<MatmulKernels>>::new(&config, sources)
            .map_err(|error| explain(error, &layout))?;
        job.run(context, || {
            let product = SparseProduct::blocksparse(&config, &a, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["da", "db"], dc)));
            Outputs::evaluate(&expected)
        })
    }
}

impl Operation for Softmax {
    fn input_names(&self) -> &'static [&'static str] {
        &["a", "layout", "rel", "dy"]
    }

    fn lookalikes(&self) -> &'static [Lookalike] {
        &[
            Lookalike::Gradient("dy"),
            Lookalike::Optional("rel", &["rel_logits", "relative_logits", "rel_bias", "rel_pos", "rpe"]),
            Lookalike::Unsupported(
                &["mask", "attn_mask", "attention_mask", "key_padding_mask"],
                "the softmax hides entries only by `layout`, --causal and a −∞ in `a`",
            ),
        ]
    }

    fn run(&self, inputs: &Inputs, context: Option<&Context>) -> Result<Outputs> {
        let (a, rel) = (inputs.float("a")?, inputs.optional_float("rel")?);
        let [batch, stored, ..] = a.dims::<4>("a", SPARSE_FORM)?;
        let heads = |head: &Layout| stored.checked_div(head.stored_blocks()).unwrap_or(1).max(1);
        let layout = read_layout(inputs, self.block, heads)?;
        let (dtype, dy) = (a.dtype(), inputs.optional_float("dy")?);
        let config = with!(
            SoftmaxConfig::new(dtype, &layout),
            batch,
            scale = self.scale,
            causal = self.causal,
            rel_width = rel.as_ref().map(HostTensor::cols),
            backward = dy.is_some()
        );
        let sources = Sources::new().with("a", &a).with("rel", rel.as_ref()).with("dy", dy.as_ref());
        let job = Job::<WithGradients<SoftmaxKernels>>::new(&config, sources)
            .map_err(|error| explain(error, &layout))?;
        job.run_softmax(&with!(config.clone(), dtype = DType::F32), context, || {
            let softmax = SparseSoftmax::blocksparse(&config, &a, rel.as_ref());
            let mut expected = vec![softmax.y()];
            expected.extend(
                dy.iter().flat_map(|dy| [Some(softmax.gradient("da", dy)), softmax.drel(dy)]).flatten(),
            );
            Outputs::evaluate(&expected)
        })
    }
}
