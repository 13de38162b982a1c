//! Where an operation finds its tensors: in files, or in a program's memory.

use wgsparse_formats::files;
use wgsparse_gpu::host::shape::Shaped;
use wgsparse_gpu::{DType, HostTensor, Result, TensorFault};
use wgsparse_ops::blocksparse::Layout;
use wgsparse_ops::csr::Pattern;
use wgsparse_reference::Source;

/// What an input is read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Of the call's float type.
    Float,
    /// The same, or quantized.
    Weights,
    /// f32, whatever the type of the others.
    F32,
    /// Any integer type, as i32.
    Index,
    /// What is added to scores of this type: a float mask itself, and else 0, or −∞ where it is false.
    AdditiveMask(DType),
}

pub trait Inputs {
    fn has(&self, name: &str) -> bool;

    /// The input, unless it is absent.
    fn optional(&self, name: &str, kind: Kind) -> Result<Option<Source>>;

    /// The input `layout`. One of two dimensions is every head's, and there are `heads` of those.
    fn layout(&self, block: usize, heads: usize) -> Result<Layout>;

    /// The inputs `indptr` and `indices`.
    fn pattern(&self, cols: usize) -> Result<Pattern>;

    /// The files, if that is what the inputs are. They may hold whole matrices, and tensors that nobody meant.
    fn files(&self) -> Option<&files::Inputs> {
        None
    }
}

impl dyn Inputs + '_ {
    pub fn read(&self, name: &str, kind: Kind) -> Result<Source> {
        self.required(name, self.optional(name, kind)?)
    }

    pub fn float(&self, name: &str) -> Result<Source> {
        self.read(name, Kind::Float)
    }

    pub fn required<T>(&self, name: &str, found: Option<T>) -> Result<T> {
        match self.files() {
            Some(files) => files.required(name, found),
            None => found.ok_or_else(|| TensorFault::Missing.of(name)),
        }
    }

    /// Whether the user gave the tensor by its name, and not only as a part of a file.
    pub fn is_named(&self, name: &str) -> bool {
        self.files().map_or_else(|| self.has(name), |files| files.is_named(name))
    }
}

/// [`Inputs::layout`], from i32 zeros and ones.
pub fn read_layout(mask: &HostTensor, block: usize, heads: usize) -> Result<Layout> {
    let stored: Vec<bool> = mask.to_i32().iter().map(|&entry| entry != 0).collect();
    match *mask.shape() {
        [rows, cols] => Layout::from_mask(block, [1, rows, cols], &stored)?.repeated(heads),
        _ => Layout::from_mask(block, mask.dims("layout", "[H, R, C] or [R, C]")?, &stored),
    }
}

/// [`Inputs::pattern`], where `index` reads an input as i32.
pub fn read_pattern(cols: usize, index: impl Fn(&str) -> Result<HostTensor>) -> Result<Pattern> {
    let list = |name, form| {
        let tensor = index(name)?;
        tensor.dims::<1>(name, form).map(|_| tensor.to_i32())
    };
    Pattern::new(cols, &list("indptr", "[M + 1]")?, &list("indices", "[nnz]")?)
}

impl Inputs for files::Inputs {
    fn has(&self, name: &str) -> bool {
        self.has(name)
    }

    fn optional(&self, name: &str, kind: Kind) -> Result<Option<Source>> {
        let tensor = match kind {
            Kind::Weights => return Ok(self.optional_weights(name)?.map(Source::Weights)),
            Kind::Float => self.optional_float(name),
            Kind::F32 => self.optional_f32(name),
            Kind::Index => self.optional_index(name),
            Kind::AdditiveMask(dtype) => self.optional_additive_mask(name, dtype),
        };
        Ok(tensor?.map(Source::Tensor))
    }

    fn layout(&self, block: usize, heads: usize) -> Result<Layout> {
        read_layout(&self.mask("layout")?, block, heads)
    }

    fn pattern(&self, cols: usize) -> Result<Pattern> {
        read_pattern(cols, |name| self.index(name))
    }

    fn files(&self) -> Option<&files::Inputs> {
        Some(self)
    }
}
