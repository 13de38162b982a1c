//! `blocksparse-matmul` and `blocksparse-softmax`.

use super::{Operation, Outputs, require_specs};
use crate::resident::{Placed, Sources};
use wgsparse_formats::files::Inputs;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{Context, Error, HostTensor, Result, TensorSpec, with};
use wgsparse_ops::blocksparse;
use wgsparse_ops::blocksparse::{Layout, MatmulConfig, Mode, SoftmaxConfig};
use wgsparse_reference::{SparseProduct, SparseSoftmax};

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
pub(super) fn read_layout(inputs: &Inputs, block: usize, heads: impl Fn(&Layout) -> usize) -> Result<Layout> {
    let mask = inputs.mask("layout")?;
    let stored: Vec<bool> = mask.to_i32().iter().map(|&entry| entry != 0).collect();
    let &[rows, cols] = mask.shape() else {
        return Layout::from_mask(block, mask.dims("layout", "[H, R, C] or [R, C]")?, &stored);
    };
    let head = Layout::from_mask(block, [1, rows, cols], &stored)?;
    head.repeated(heads(&head))
}

/// Like `require_specs`, but says what the layout has to do with a wrong shape.
fn require_fit(specs: &[TensorSpec], sources: &Sources, layout: &Layout) -> Result<()> {
    for &(name, source) in sources {
        let spec = specs.iter().find(|spec| spec.name == name);
        if let Some((source, spec)) = source.zip(spec).filter(|(source, spec)| source.shape() != spec.shape) {
            let (stored, blocks, block) = (layout.stored_blocks(), layout.shape(), layout.block());
            let shapes = format!("expected the shape {:?}, got {:?}", spec.shape, source.shape());
            let cause = format!("`layout` stores {stored} of {blocks:?} blocks of {block}");
            return Err(Error::tensor(name, format!("{shapes}; {cause}")));
        }
    }
    require_specs(specs, sources)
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
        let specs = [config.tensors(), config.gradients()].concat();
        let sources = [("a", Some(&a)), ("b", Some(&b)), ("dc", dc.as_ref())];
        require_fit(&specs, &sources, &layout)?;
        let Some(mut context) = context else {
            let product = SparseProduct::blocksparse(&config, &a, &b);
            let mut expected = vec![product.result("c")];
            expected.extend(dc.iter().flat_map(|dc| product.gradients(["da", "db"], dc)));
            return Outputs::evaluate(&expected);
        };

        let matmul = blocksparse::Matmul::new(context, &config)?;
        let placed = Placed::new(&mut context, specs, &sources)?;
        let [a, b, c] = placed.named(["a", "b", "c"]);
        context.submit(|encoder| matmul.record(encoder, &blocksparse::MatmulTensors { a, b, c }))?;
        if config.backward {
            let [dc, da, db] = placed.named(["dc", "da", "db"]);
            let gradients = blocksparse::MatmulGradients { a, b, dc, da, db };
            context.submit(|encoder| matmul.record_backward(encoder, &gradients))?;
        }
        Outputs::download(context, matmul.plan(), &placed.outputs())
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
        let (dtype, dy) = (a.dtype(), inputs.optional_float("dy")?);
        let config = with!(
            SoftmaxConfig::new(dtype, &layout),
            batch,
            scale = self.scale,
            causal = self.causal,
            rel_width = rel.as_ref().map(HostTensor::cols),
            backward = dy.is_some()
        );
        config.validate()?;
        let specs = [config.tensors(), config.gradients()].concat();
        let sources = [("a", Some(&a)), ("rel", rel.as_ref()), ("dy", dy.as_ref())];
        require_fit(&specs, &sources, &layout)?;
        let Some(mut context) = context else {
            let softmax = SparseSoftmax::blocksparse(&config, &a, rel.as_ref());
            let mut expected = vec![softmax.y()];
            expected.extend(
                dy.iter().flat_map(|dy| [Some(softmax.gradient("da", dy)), softmax.drel(dy)]).flatten(),
            );
            return Outputs::evaluate(&expected);
        };

        let softmax = blocksparse::Softmax::new(context, &config)?;
        let placed = Placed::new(&mut context, specs, &sources)?;
        let [a, y] = placed.named(["a", "y"]);
        context.submit(|encoder| {
            softmax.record(encoder, &blocksparse::SoftmaxTensors { a, y, rel: placed.get("rel") })
        })?;
        if config.backward {
            let [dy, da] = placed.named(["dy", "da"]);
            let gradients = blocksparse::SoftmaxGradients { y, dy, da, drel: placed.get("drel") };
            context.submit(|encoder| softmax.record_backward(encoder, &gradients))?;
        }
        Outputs::download(context, softmax.plan(), &placed.outputs())
    }
}
