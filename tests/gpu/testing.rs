//! Devices and guarded tensors for the unit tests.

use proptest::test_runner::{Config, RngSeed};
use std::sync::LazyLock;
use wgpu::util::DeviceExt;

use wgsparse_gpu::list_adapters;
use wgsparse_reference::Expected;
use wgsparse_gpu::host::shape::rows_and_cols;
use wgsparse_gpu::Context;
use wgsparse_gpu::ContextOptions;
use wgsparse_gpu::DType;
use wgsparse_gpu::HostTensor;
use wgsparse_gpu::HostWeights;
use wgsparse_gpu::Result;
use wgsparse_gpu::Tensor;
use wgsparse_gpu::Tier;
use wgsparse_gpu::WeightTensor;

/// Rows on each side of a guarded tensor; a stray tile reaches no further.
const GUARD_ROWS: usize = 256;
/// Bytes after each row of a guarded tensor.
const GUARD_GAP: usize = 16;
/// NaN in every float type, and -1 as an index.
const GUARD_BYTE: u8 = 0xff;

/// The best adapter. `WGSPARSE_TEST_TIER` names a tier that it must have.
pub fn context() -> Context {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
        let context =
            Context::new(&ContextOptions::with_software_fallback()).expect("the tests need a GPU driver");
        if let Ok(tier) = std::env::var("WGSPARSE_TEST_TIER") {
            context.with_tier(tier.parse().unwrap()).expect("the required tier");
        }
        as_strict_as_a_browser(&context)
    });
    CONTEXT.clone()
}

/// A borrowed device with no optional feature and WebGPU's default limits.
pub fn default_limits_context() -> Context {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
        let adapter =
            list_adapters(wgpu::Backends::all()).into_iter().next().expect("the tests need a GPU driver");
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        as_strict_as_a_browser(&Context::from_device(&adapter, &device, &queue))
    });
    CONTEXT.clone()
}

fn as_strict_as_a_browser(context: &Context) -> Context {
    context.with_capabilities(|capabilities| capabilities.forbids_aliased_writes = true)
}

/// The tests' device, with caches and a memory count that no other test touches.
pub fn private_context() -> Context {
    let adapter = list_adapters(wgpu::Backends::all()).swap_remove(0);
    Context::from_device(&adapter, context().device(), context().queue())
}

/// The best tier and the portable one.
pub fn contexts() -> [Context; 2] {
    [context(), default_limits_context()]
}

/// The same device, with tensors split at `bytes`.
pub fn with_binding_limit(context: &Context, bytes: usize) -> Context {
    context.with_capabilities(|capabilities| capabilities.binding_bytes = bytes)
}

/// The same device, with every `right` in its kernels' text replaced by `wrong`.
pub fn with_fault(context: &Context, right: &'static str, wrong: &'static str) -> Context {
    context.with_capabilities(|capabilities| capabilities.fault = Some([right, wrong]))
}

/// A context that plans as for an NVIDIA Hopper GPU. Its plans can be inspected but not built.
pub fn hopper_planning_context() -> Context {
    private_context().with_capabilities(|capabilities| {
        capabilities.rounds_f16_natively = true;
        capabilities.subgroup_sizes = Some(32..=32);
        capabilities.fragment = Some(16);
        capabilities.takes_spirv = true;
        capabilities.bf16 = true;
        capabilities.has_quad_layout = true;
        capabilities.array_bindings = 1 << 20;
        capabilities.software = false;
        capabilities.workgroup_bytes = 48 << 10;
        capabilities.workgroup_threads = 1024;
        capabilities.storage_bindings = 1 << 20;
        capabilities.binding_bytes = (1 << 31) - 16;
        capabilities.loop_budget = None;
        assert_eq!(capabilities.tier(), Tier::Matrix);
    })
}

/// A context that plans as for a large GPU whose fragments have the quad layout, and runs those plans:
/// on its own matrix units if they are such, and else on an emulation.
pub fn quad_layout_context() -> Context {
    context().with_capabilities(|capabilities| {
        capabilities.software = false;
        if !capabilities.has_quad_layout {
            capabilities.emulates_matrices = true;
            capabilities.has_quad_layout = true;
            capabilities.fragment = Some(16);
            capabilities.takes_spirv = true;
            capabilities.bf16 = true;
        }
    })
}

/// Property tests draw the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        max_shrink_iters: 32,
        ..Config::default()
    }
}

/// Standard normal values.
pub fn random(dtype: DType, shape: &[usize], seed: u32) -> HostTensor {
    HostTensor::random(dtype, shape, seed, 1.0).unwrap()
}

/// Fails unless `tensor` is within the bounds of `expected`.
#[track_caller]
pub fn assert_matches(context: &Context, tensor: &Tensor, expected: &Expected) {
    if let Err(failure) = pollster::block_on(expected.verify_on(context, tensor)) {
        panic!("{context:?}: {failure:?}");
    }
}

/// Fails unless `result` is an error whose message has each of `parts`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// Makes tensors whose padding and surroundings are NaN, inside the binding, where the driver's own
/// bounds checks cannot hide a stray access. A stray read spoils the result; a stray write shows here.
pub struct Guards {
    context: Context,
    /// Each whole buffer as rows of words, with the bytes of a row that the tensor may write.
    buffers: Vec<(Tensor, usize)>,
}

impl Guards {
    pub fn new(context: &Context) -> Self {
        Self { context: context.clone(), buffers: Vec::new() }
    }

    pub fn input(&mut self, source: &HostTensor) -> Tensor {
        self.guarded(source.dtype(), source.shape(), &source.bytes())
    }

    pub fn weights(&mut self, source: &HostWeights, dtype: DType) -> WeightTensor {
        let weights = self.context.upload_weights(source, dtype).unwrap();
        let stored = self.context.download(&weights.storage).unwrap();
        weights.with_storage(self.input(&stored))
    }

    /// A tensor of NaN.
    pub fn output(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        self.guarded(dtype, shape, &[])
    }

    fn guarded(&mut self, dtype: DType, shape: &[usize], data: &[u8]) -> Tensor {
        let (rows, cols) = rows_and_cols(shape);
        if rows * cols == 0 {
            return self.context.zeros(dtype, shape).unwrap();
        }
        let owned = Tensor::least_row_pitch(dtype, cols);
        let pitch = owned + GUARD_GAP;
        // Very wide rows get fewer guards, to stay within a binding.
        let guard_rows = GUARD_ROWS.min((1 << 20) / pitch).max(1);
        let all_rows = rows + 2 * guard_rows;
        let mut contents = vec![GUARD_BYTE; all_rows * pitch];
        for (to, from) in contents.chunks_mut(pitch).skip(guard_rows).zip(data.chunks(cols * dtype.size())) {
            to[..from.len()].copy_from_slice(from);
        }
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents: &contents, usage };
        let buffer = self.context.device().create_buffer_init(&descriptor);
        let wrap = |dtype, cols| self.context.wrap(&buffer, 0, pitch, dtype, &[all_rows, cols]).unwrap();
        let (words, tensor) = (wrap(DType::I32, pitch / 4), wrap(dtype, cols));
        self.buffers.push((words.row_range(0..guard_rows), 0));
        self.buffers.push((words.row_range(guard_rows..guard_rows + rows), owned));
        self.buffers.push((words.row_range(guard_rows + rows..all_rows), 0));
        tensor.row_range(guard_rows..guard_rows + rows).reshaped(shape)
    }

    #[track_caller]
    pub fn assert_intact(&self) {
        for (index, (words, owned)) in self.buffers.iter().enumerate() {
            let contents = self.context.download(words).unwrap();
            let intact = contents
                .bytes()
                .chunks(words.row_pitch())
                .all(|row| row[*owned..].iter().all(|&b| b == GUARD_BYTE));
            assert!(intact, "{:?}: a write fell outside guarded tensor {}", self.context, index / 3);
        }
    }
}
