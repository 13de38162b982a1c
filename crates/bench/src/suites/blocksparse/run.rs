//! `blocksparse-matmul` and `blocksparse-softmax`.

use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{DType, Error, Result, TensorFault, with};
use wgsparse_ops::blocksparse::{Layout, MatmulConfig, MatmulKernels, Mode, SoftmaxConfig, SoftmaxKernels};
use wgsparse_reference::{Source, Sources, SparseProduct, SparseSoftmax, WithGradients};

use crate::run::{Command, Described, Inputs, Job, Kind, Lookalike, Operation};

pub const COMMANDS: &[Command] = &[
    Command::of::<Matmul>(
        "blocksparse-matmul",
        &[
            ("a", "[Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode dsd"),
            ("b", "[Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode dds"),
            LAYOUT,
            ("dc?", "like c"),
        ],
        &[
            ("c", "[Z, H, rows, columns], or [Z, stored blocks, block, block] in the mode sdd"),
            ("da?", "like a"),
            ("db?", "like b"),
        ],
    ),
    Command::of::<Softmax>(
        "blocksparse-softmax",
        &[
            ("a", SPARSE_FORM),
            LAYOUT,
            ("rel?", "[Z, H, rows, L], logits by relative position"),
            ("dy?", "like y"),
        ],
        &[("y", "like a"), ("da?", "like a"), ("drel?", "like rel")],
    ),
];

const LAYOUT: Described = ("layout", "[H, R, C] or [R, C], not zero where a block is stored");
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

/// Says what the layout has to do with a wrong shape.
fn explain(error: Error, layout: &Layout) -> Error {
    let Error::InvalidTensor { fault: TensorFault::Shape { .. }, .. } = error else { return error };
    let (stored, blocks, block) = (layout.stored_blocks(), layout.shape(), layout.block());
    error.because(format!("`layout` stores {stored} of {blocks:?} blocks of {block}"))
}

impl Operation for Matmul {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Gradient("dc")]
    }

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (a, b) = (inputs.float("a")?, inputs.float("b")?);
        let &Self { mode, trans_a, trans_b, .. } = self;
        let (name, dense, by_rows) = match mode {
            Mode::Sdd => ("a", &a, trans_a),
            Mode::Dsd => ("b", &b, trans_b),
            _ => ("a", &a, !trans_a),
        };
        let [batch, heads, rows, cols] = dense.dims(name, DENSE_FORM)?;
        let layout = inputs.layout(self.block, heads)?;
        let (dtype, dc) = (a.dtype(), inputs.optional("dc", Kind::Float)?);
        let size = if by_rows { rows } else { cols };
        let config = with!(
            MatmulConfig::new(dtype, mode, &layout, size),
            batch,
            trans_a,
            trans_b,
            backward = dc.is_some()
        );
        let sources = Sources::new().with_source("a", a).with_source("b", b).with_source("dc", dc);
        let job = Job::new::<WithGradients<MatmulKernels>>(&config, sources, |config, sources| {
            let product = SparseProduct::blocksparse(config, sources.tensor("a")?, sources.tensor("b")?);
            Ok(product.outputs(["c", "da", "db"], sources.optional("dc")))
        });
        job.map_err(|error| explain(error, &layout))
    }
}

impl Operation for Softmax {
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

    fn job(&self, inputs: &dyn Inputs) -> Result<Job> {
        let (a, rel) = (inputs.float("a")?, inputs.optional("rel", Kind::Float)?);
        let [batch, stored, ..] = a.dims::<4>("a", SPARSE_FORM)?;
        let layout = inputs.layout(self.block, 1)?;
        let heads = stored.checked_div(layout.stored_blocks()).unwrap_or(1);
        let layout = if heads > 1 { inputs.layout(self.block, heads)? } else { layout };
        let (dtype, dy) = (a.dtype(), inputs.optional("dy", Kind::Float)?);
        let config = with!(
            SoftmaxConfig::new(dtype, &layout),
            batch,
            scale = self.scale,
            causal = self.causal,
            rel_width = rel.as_ref().map(Source::cols),
            backward = dy.is_some()
        );
        let sources = Sources::new().with_source("a", a).with_source("rel", rel).with_source("dy", dy);
        type Kernels = WithGradients<SoftmaxKernels>;
        let job = Job::new::<Kernels>(&config, sources, |config, sources| {
            let softmax = SparseSoftmax::blocksparse(config, sources.tensor("a")?, sources.optional("rel"));
            let dy = sources.optional("dy");
            let gradients = [dy.map(|dy| softmax.gradient("da", dy)), dy.and_then(|dy| softmax.drel(dy))];
            Ok([softmax.y()].into_iter().chain(gradients.into_iter().flatten()).collect())
        });
        Ok(job
            .map_err(|error| explain(error, &layout))?
            .of_softmax::<Kernels>(with!(config, dtype = DType::F32)))
    }
}
