//! Trains a group-sparse FFN to imitate a dense one, with the bias update that balances its groups.
//!
//!     cargo run --release --example train_ffn
//!
//! A step is one submission: selection, forward, backward and every update. Only the log reads back.

use wgsparse::ffn::{
    Balance, DenseFfn, DenseFfnConfig, DenseFfnTensors, Indices, SparseFfn, SparseFfnConfig,
    SparseFfnGradients, SparseFfnTensors, Weights,
};
use wgsparse::{Context, ContextOptions, DType, HostTensor, Result, Tensor, wgpu};

const TOKENS: usize = 256;
const D: usize = 16;
const GROUPS: usize = 8;
const GROUP_SIZE: usize = 8;
const F: usize = GROUPS * GROUP_SIZE;
const ACTIVE_GROUPS: usize = 3;
const STEPS: usize = 120;
const LEARNING_RATE: f64 = 0.5 / TOKENS as f64;
const BALANCE_RATE: f32 = 0.01;

/// `values -= rate · steps`, as a shader of this program.
struct Descent {
    context: Context,
    pipeline: wgpu::ComputePipeline,
}

impl Descent {
    fn new(context: &Context, rate: f64) -> Self {
        let pipeline = context.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &context.device().create_shader_module(wgpu::include_wgsl!("train_ffn.wgsl")),
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[("RATE", rate)],
                ..Default::default()
            },
            cache: None,
        });
        Self { context: context.clone(), pipeline }
    }

    fn record(&self, encoder: &mut wgpu::CommandEncoder, values: &Tensor, steps: &Tensor) {
        // Tensors this small have one binding each.
        let entries = (0..).zip(values.bindings().chain(steps.bindings()));
        let entries = entries.map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(buffer),
        });
        let bindings = self.context.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(values.shape().iter().product::<usize>().div_ceil(64) as u32, 1, 1);
    }
}

struct Progress {
    /// The mean squared error.
    loss: f32,
    /// The busiest group's load over the mean.
    imbalance: f32,
}

fn borrow([gate, up, down]: &[Tensor; 3]) -> Weights<'_> {
    Weights { gate, up, down }
}

fn train(context: &Context) -> Result<Vec<Progress>> {
    let random = |shape: &[usize], seed, deviation| {
        context.upload(&HostTensor::random(DType::F32, shape, seed, deviation)?)
    };
    let random_weights = |seed: u32| -> Result<_> {
        Ok([
            random(&[F, D], seed, 0.25)?,
            random(&[F, D], seed + 1, 0.25)?,
            random(&[D, F], seed + 2, 0.125)?,
        ])
    };
    let zeros = |shape: &[usize]| context.zeros(DType::F32, shape);
    let (x, targets) = (random(&[TOKENS, D], 0, 1.0)?, zeros(&[TOKENS, D])?);
    let teacher = DenseFfn::new(context, &DenseFfnConfig::new(DType::F32, TOKENS, D, F))?;
    let teacher_weights = random_weights(1)?;
    let lesson = DenseFfnTensors { x: &x, weights: borrow(&teacher_weights), y: &targets, activations: None };
    context.submit(|encoder| teacher.record(encoder, &lesson))?;

    let mut config = SparseFfnConfig::new(DType::F32, TOKENS, D, F);
    (config.group_size, config.active_groups, config.backward) = (GROUP_SIZE, ACTIVE_GROUPS, true);
    let ffn = SparseFfn::new(context, &config)?;
    let (weights, dw) = (random_weights(4)?, [zeros(&[F, D])?, zeros(&[F, D])?, zeros(&[D, F])?]);
    let (y, dx, activations) =
        (zeros(&[TOKENS, D])?, zeros(&[TOKENS, D])?, zeros(&ffn.activations_shape(TOKENS))?);
    let (indices, load) =
        (context.zeros(DType::I32, &[TOKENS, ACTIVE_GROUPS])?, context.zeros(DType::I32, &[GROUPS])?);
    // A random first bias crowds the tokens into a few groups.
    let (mut bias, mut bias_next) = (random(&[GROUPS], 7, 0.3)?, zeros(&[GROUPS])?);
    let (subtract, descend) = (Descent::new(context, 1.0), Descent::new(context, LEARNING_RATE));

    let mut log = Vec::new();
    for step in 0..=STEPS {
        let forward = SparseFfnTensors {
            x: &x,
            weights: borrow(&weights),
            bias: Some(&bias),
            indices: Indices::Select(&indices),
            y: &y,
            load: &load,
            balance: Some(Balance { rate: BALANCE_RATE, bias_next: &bias_next }),
            activations: Some(&activations),
        };
        let backward = SparseFfnGradients {
            x: &x,
            weights: borrow(&weights),
            indices: &indices,
            activations: &activations,
            dy: &y,
            dx: &dx,
            dw: borrow(&dw),
        };
        context.submit(|encoder| {
            ffn.record(encoder, &forward)?;
            subtract.record(encoder, &y, &targets);
            ffn.record_backward(encoder, &backward)?;
            weights.iter().zip(&dw).for_each(|(weight, gradient)| descend.record(encoder, weight, gradient));
            Ok(())
        })?;
        std::mem::swap(&mut bias, &mut bias_next);

        if step % 20 == 0 {
            let squares: f32 = context.download(&y)?.to_f32().iter().map(|error| error * error).sum();
            let busiest = context.download(&load)?.to_i32().into_iter().fold(0, i32::max);
            let progress = Progress {
                loss: squares / (TOKENS * D) as f32,
                imbalance: busiest as f32 * GROUPS as f32 / (TOKENS * ACTIVE_GROUPS) as f32,
            };
            println!(
                "step {step:>3}: loss {:.4}, busiest group {:.2}x the mean",
                progress.loss, progress.imbalance
            );
            log.push(progress);
        }
    }
    Ok(log)
}

fn main() -> Result<()> {
    train(&Context::new(&ContextOptions::with_software_fallback())?).map(drop)
}

#[test]
fn the_loss_falls_and_the_load_evens_out() -> Result<()> {
    let log = train(&Context::new(&ContextOptions::with_software_fallback())?)?;
    let (first, last) = (&log[0], &log[log.len() - 1]);
    assert!(last.loss < first.loss / 3.0);
    assert!(first.imbalance > 2.0 && last.imbalance < 1.3);
    Ok(())
}
