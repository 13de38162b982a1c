//! An application that has its own wgpu device, with default limits, and its own buffers.
//!
//!     cargo run --example own_device
//!
//! One encoder holds a pass of the application, two grouped GEMM calls on ranges of its buffers, and
//! another pass of the application.

use wgsparse::grouped_gemm::{Config, GroupedGemm, Tensors};
use wgsparse::wgpu::util::DeviceExt;
use wgsparse::{Context, DType, Tensor, wgpu};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WIDTH: usize = 4;
/// The rows that the two experts get in each call.
const SIZES: [[i32; 2]; 2] = [[1, 2], [2, 0]];
/// Ranges start on multiples of the default `min_storage_buffer_offset_alignment`.
const RANGE_BYTES: usize = 256;
const RANGE_WORDS: usize = RANGE_BYTES / 4;

/// Records one of the application's own passes, which works on `buffer` in place.
fn own_pass(device: &wgpu::Device, encoder: &mut wgpu::CommandEncoder, entry: &str, buffer: &wgpu::Buffer) {
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("own_device.wgsl")),
        entry_point: Some(entry),
        compilation_options: Default::default(),
        cache: None,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }],
    });
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(SIZES.len() as u32, 1, 1);
}

/// The first column of each call's result.
fn run() -> Result<Vec<Vec<f32>>> {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let buffer = |contents: &[u8]| {
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    };
    // An output needs a buffer that holds no input of the same call.
    let (tokens, results) = (buffer(&[0; 2 * RANGE_BYTES]), buffer(&[0; 2 * RANGE_BYTES]));
    let experts = buffer(bytemuck::cast_slice(&[[1.0f32; WIDTH * WIDTH], [10.0; WIDTH * WIDTH]]));
    let mut routing = [0; 2 * RANGE_WORDS];
    for (range, sizes) in routing.chunks_mut(RANGE_WORDS).zip(SIZES) {
        range[..2].copy_from_slice(&sizes);
    }
    let routing = buffer(bytemuck::cast_slice(&routing));

    // Once: borrow the device, and plan for the most rows that a call will have.
    let context = Context::from_device(&adapter, &device, &queue);
    let gemm = GroupedGemm::new(&context, &Config::new(DType::F32, 3, 2, WIDTH, WIDTH))?;
    let pitch = Tensor::least_row_pitch(DType::F32, WIDTH);
    let b = context.wrap(&experts, 0, pitch, DType::F32, &[2, WIDTH, WIDTH])?;

    // Every frame: record. Nothing here submits, waits or compiles an operator.
    let mut encoder = device.create_command_encoder(&Default::default());
    own_pass(&device, &mut encoder, "count", &tokens);
    let mut outputs = Vec::new();
    for (call, sizes) in SIZES.iter().enumerate() {
        let (offset, rows) = ((call * RANGE_BYTES) as u64, sizes.iter().sum::<i32>() as usize);
        let a = context.wrap(&tokens, offset, pitch, DType::F32, &[rows, WIDTH])?;
        let c = context.wrap(&results, offset, pitch, DType::F32, &[rows, WIDTH])?;
        let sizes =
            context.wrap(&routing, offset, Tensor::least_row_pitch(DType::I32, 2), DType::I32, &[2])?;
        gemm.record(&mut encoder, &Tensors { a: &a, b: &b, sizes: &sizes, offsets: None, c: &c })?;
        outputs.push(c);
    }
    own_pass(&device, &mut encoder, "negate", &results);
    queue.submit([encoder.finish()]);

    let first_column = |c| Ok(context.download(c)?.to_f32().into_iter().step_by(WIDTH).collect());
    outputs.iter().map(first_column).collect()
}

fn main() -> Result<()> {
    println!("{:?}", run()?);
    Ok(())
}

#[test]
fn both_calls_run_between_the_applications_passes() -> Result<()> {
    // The rows of the first call sum to 6, 22 and 38, and those of the second to 262 and 278.
    assert_eq!(run()?, [vec![-6.0, -220.0, -380.0], vec![-262.0, -278.0]]);
    Ok(())
}
