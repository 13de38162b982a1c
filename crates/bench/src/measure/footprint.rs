//! The memory that a case needs, known from its dimensions before any work.

use wgsparse_gpu::host::memory;
use wgsparse_gpu::{Context, DType, Memory, Result, TensorSpec};

use super::suite::Case;

/// Smaller needs are not worth asking the system, or planning, about.
const LEAST_CHECKED_BYTES: f64 = 64e6;
/// The lines of an operand that one task of a reference holds.
const TASK_LINES: usize = 64;

/// In bytes, as floats because absurd sizes overflow any integer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// The tensors on the GPU.
    tensors: f64,
    /// Roughly what the reference and the accuracy check hold on the host.
    checking: f64,
    /// The host's tables, without which there is no plan.
    planning: f64,
}

fn product(factors: &[usize]) -> f64 {
    factors.iter().map(|&factor| factor as f64).product()
}

/// The rows of a tensor on the GPU, and the bytes from one to the next.
fn rows_and_pitch(dtype: DType, shape: &[usize]) -> (f64, f64) {
    let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
    (product(leading), (product(&[cols, dtype.size()]) / 16.0).ceil() * 16.0)
}

impl Footprint {
    pub fn of(specs: &[TensorSpec]) -> Self {
        Self::default().tensors(specs)
    }

    /// Adds each as an input or an output. Quantized weights count as in their file.
    pub fn tensors<'a>(self, specs: impl IntoIterator<Item = &'a TensorSpec>) -> Self {
        specs.into_iter().fold(self, |sum, TensorSpec { dtype, format, shape, is_output, .. }| {
            if format.is_quantized() {
                let (elements, bytes) = format.block(*dtype);
                return Self {
                    tensors: sum.tensors + product(shape) / elements as f64 * bytes as f64,
                    ..sum
                };
            }
            if *is_output { sum.output(*dtype, shape) } else { sum.input(*dtype, shape) }
        })
    }

    pub fn input(self, dtype: DType, shape: &[usize]) -> Self {
        let (rows, pitch) = rows_and_pitch(dtype, shape);
        Self { tensors: self.tensors + rows * pitch, ..self }
    }

    /// The accuracy check downloads an eighth of the rows, and keeps a reference for a part of each.
    pub fn output(self, dtype: DType, shape: &[usize]) -> Self {
        let (rows, pitch) = rows_and_pitch(dtype, shape);
        let sampled_rows = rows.min(rows / 8.0 + 32.0);
        Self { checking: self.checking + sampled_rows * (3.0 * pitch + 128.0), ..self.input(dtype, shape) }
    }

    /// Host memory of the reference, as the product of `bytes`.
    pub fn checking(self, bytes: &[usize]) -> Self {
        Self { checking: self.checking + product(bytes), ..self }
    }

    /// Each task of the reference holds some of `lines`, at the product of `bytes` each.
    pub fn checking_lines(self, lines: usize, bytes: &[usize]) -> Self {
        self.checking(&[&[lines.min(TASK_LINES * rayon::current_num_threads())], bytes].concat())
    }

    /// The reference of a product with `m` × `n` sums of `k` terms.
    pub fn checking_product(self, [m, n, k]: [usize; 3]) -> Self {
        let (tasks, sampled_cols) =
            (m.div_ceil(TASK_LINES).min(rayon::current_num_threads()), n.min(n / 64 + 34));
        self.checking_lines(m, &[k, size_of::<f64>()]).checking(&[tasks, sampled_cols, k, size_of::<f64>()])
    }

    pub fn planning(self, bytes: &[usize]) -> Self {
        Self { planning: self.planning + product(bytes), ..self }
    }

    /// Fails if the host could not even plan the case.
    pub fn check_planning(self) -> Result<()> {
        require_room(Memory::Host, self.planning, memory::available_bytes)
    }

    /// Fails if the host could not hold the whole case.
    pub fn check_on_host(self) -> Result<()> {
        require_room(Memory::Host, self.tensors + self.checking + self.planning, memory::available_bytes)
    }

    fn check_on(self, context: &Context) -> Result<()> {
        if context.capabilities().software {
            self.check_on_host()?;
        }
        require_room(Memory::Gpu, self.tensors, || context.capabilities().memory_bytes)?;
        require_room(Memory::Host, self.checking + self.planning, memory::available_bytes)
    }
}

/// Fails if a variant's tensors, scratch and reference cannot all be held.
pub fn check_fit(case: &dyn Case, variant: &str, context: &Context) -> Result<()> {
    let footprint = case.footprint(variant);
    footprint.check_on(context)?;
    if footprint.tensors < LEAST_CHECKED_BYTES {
        return Ok(());
    }
    let scratch = case.plan(context, variant)?.map_or(0.0, |plan| plan.scratch_bytes as f64);
    Footprint { tensors: footprint.tensors + scratch, ..footprint }.check_on(context)
}

fn require_room(memory: Memory, bytes: f64, available: impl FnOnce() -> Option<u64>) -> Result<()> {
    /// Stands in where a system does not tell its memory.
    const MORE_THAN_ANY: u64 = 1 << 40;
    if bytes < LEAST_CHECKED_BYTES {
        return Ok(());
    }
    let available = available();
    if bytes <= available.unwrap_or(MORE_THAN_ANY) as f64 {
        return Ok(());
    }
    let has =
        available.map_or(String::new(), |bytes| format!(", which has {:.1} GB for it", bytes as f64 / 1e9));
    let place = if memory == Memory::Gpu { "GPU" } else { "host" };
    Err(memory.exhausted(
        Some(bytes as u64),
        available,
        format!("the case needs {:.1} GB on the {place}{has}", bytes / 1e9),
    ))
}
