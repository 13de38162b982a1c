//! Causal block-sparse attention, forward and backward in one submission.
//!
//!     cargo run --release --example attention [LENGTH…]
//!
//! Runs a banded layout at each length, checks sampled rows against dense masked attention, and prints
//! the time and memory, which grow with the length and not with its square.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use wgsparse::blocksparse::{
    Layout, Matmul, MatmulConfig, MatmulGradients, MatmulTensors, Mode, Softmax, SoftmaxConfig,
    SoftmaxGradients, SoftmaxTensors,
};
use wgsparse::{Context, ContextOptions, DType, HostTensor, Result, Tensor, wgpu};

const HEAD_WIDTH: usize = 64;
const BLOCK: usize = 64;
/// The earlier blocks that a block row attends to.
const REACH: usize = 3;
/// An idle GPU takes about this long to raise its clock.
const WARM_UP: Duration = Duration::from_millis(600);
/// The relative error allowed for a chain of f16 kernels.
const F16_BOUND: f64 = 2e-3;

/// o = softmax(q·kᵀ / √width)·v over the blocks of a layout, with every tensor that training needs.
struct Attention {
    scores: Matmul,
    softmax: Softmax,
    mix: Matmul,
    /// q, k, v and the gradient of o.
    inputs: [Tensor; 4],
    /// The scores, their softmax, and the gradients of both.
    sparse: [Tensor; 4],
    /// o, dq, dk and dv.
    outputs: [Tensor; 4],
}

impl Attention {
    fn new(context: &Context, layout: &Layout, inputs: &[HostTensor; 4]) -> Result<Self> {
        let (dtype, shape) = (inputs[0].dtype(), inputs[0].shape());
        let mut scores = MatmulConfig::new(dtype, Mode::Sdd, layout, HEAD_WIDTH);
        (scores.trans_b, scores.backward) = (true, true);
        let mut softmax = SoftmaxConfig::new(dtype, layout);
        (softmax.scale, softmax.causal, softmax.backward) = ((HEAD_WIDTH as f32).sqrt().recip(), true, true);
        let mut mix = MatmulConfig::new(dtype, Mode::Dsd, layout, HEAD_WIDTH);
        mix.backward = true;
        Ok(Self {
            scores: Matmul::new(context, &scores)?,
            softmax: Softmax::new(context, &softmax)?,
            mix: Matmul::new(context, &mix)?,
            inputs: four(|index| context.upload(&inputs[index]))?,
            sparse: four(|_| context.zeros(dtype, &layout.sparse_shape(1)))?,
            outputs: four(|_| context.zeros(dtype, shape))?,
        })
    }

    fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let ([q, k, v, d_o], [s, p, ds, dp], [o, dq, dk, dv]) = (&self.inputs, &self.sparse, &self.outputs);
        self.scores.record(encoder, &MatmulTensors { a: q, b: k, c: s })?;
        self.softmax.record(encoder, &SoftmaxTensors { a: s, rel: None, y: p })?;
        self.mix.record(encoder, &MatmulTensors { a: p, b: v, c: o })?;
        self.mix.record_backward(encoder, &MatmulGradients { a: p, b: v, dc: d_o, da: dp, db: dv })?;
        self.softmax.record_backward(encoder, &SoftmaxGradients { y: p, dy: dp, da: ds, drel: None })?;
        self.scores.record_backward(encoder, &MatmulGradients { a: q, b: k, dc: ds, da: dq, db: dk })
    }

    /// The tensors and the operators' own memory.
    fn bytes(&self) -> u64 {
        let tensors = self.inputs.iter().chain(&self.sparse).chain(&self.outputs);
        let held =
            tensors.map(|tensor| (tensor.shape().iter().product::<usize>() * tensor.dtype().size()) as u64);
        let plans = [self.scores.plan(), self.softmax.plan(), self.mix.plan()];
        held.chain(plans.map(|plan| plan.scratch_bytes)).sum()
    }

    /// The median wall time of a submission.
    fn time(&self, context: &Context) -> Result<Duration> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while started.elapsed() < 2 * WARM_UP {
            let submitted = Instant::now();
            context.submit(|encoder| self.record(encoder))?;
            context.wait()?;
            times.push(submitted.elapsed());
        }
        let mut warm = times.split_off(times.len() / 2);
        warm.sort();
        Ok(warm[warm.len() / 2])
    }
}

fn four<T>(make: impl Fn(usize) -> Result<T>) -> Result<[T; 4]> {
    Ok([make(0)?, make(1)?, make(2)?, make(3)?])
}

/// Dense masked attention on the CPU, a row at a time. Rows count over all heads.
struct Reference {
    inputs: [Vec<f32>; 4],
    stored: HashSet<[usize; 3]>,
    block: usize,
    length: usize,
}

impl Reference {
    fn row(&self, input: usize, row: usize) -> impl Iterator<Item = f64> {
        self.inputs[input][row * HEAD_WIDTH..][..HEAD_WIDTH].iter().map(|&value| value.into())
    }

    fn attends(&self, query: usize, key: usize) -> bool {
        let [row, col] = [query, key].map(|index| index % self.length / self.block);
        key <= query && self.stored.contains(&[query / self.length, row, col])
    }

    fn head_of(&self, row: usize) -> std::ops::Range<usize> {
        row / self.length * self.length..(row / self.length + 1) * self.length
    }

    /// Each key that a query sees, with its probability and the gradient of its score.
    fn weights(&self, query: usize) -> Vec<(usize, f64, f64)> {
        let dot = |left, right, key| {
            self.row(left, query).zip(self.row(right, key)).map(|(a, b)| a * b).sum::<f64>()
        };
        let scale = (HEAD_WIDTH as f64).sqrt().recip();
        let keys = self.head_of(query).step_by(self.block).filter(|&first| self.attends(query, first));
        let keys = keys.flat_map(|first| first..(first + self.block).min(query + 1));
        let terms: Vec<_> = keys.map(|key| (key, (scale * dot(0, 1, key)).exp(), dot(3, 2, key))).collect();
        let sum: f64 = terms.iter().map(|(_, weight, _)| weight).sum();
        let mean: f64 = terms.iter().map(|(_, weight, dp)| weight / sum * dp).sum();
        terms
            .into_iter()
            .map(|(key, weight, dp)| (key, weight / sum, scale * weight / sum * (dp - mean)))
            .collect()
    }

    /// One row of o, dq, dk and dv.
    fn outputs(&self, row: usize) -> [[f64; HEAD_WIDTH]; 4] {
        let mut outputs = [[0.0; HEAD_WIDTH]; 4];
        let mut add = |output: usize, factor: f64, input, row| {
            outputs[output]
                .iter_mut()
                .zip(self.row(input, row))
                .for_each(|(sum, value)| *sum += factor * value);
        };
        for (key, p, ds) in self.weights(row) {
            add(0, p, 2, key);
            add(1, ds, 1, key);
        }
        for query in self.head_of(row).filter(|&query| self.attends(query, row)) {
            for (_, p, ds) in self.weights(query).into_iter().filter(|(key, ..)| *key == row) {
                add(2, ds, 0, query);
                add(3, p, 3, query);
            }
        }
        outputs
    }
}

/// Runs attention once on random inputs. Gives it, and the relative errors of o, dq, dk and dv on `rows`.
fn run(context: &Context, dtype: DType, layout: &Layout, rows: &[usize]) -> Result<(Attention, [f64; 4])> {
    let (block, [heads, blocks, _]) = (layout.block(), layout.shape());
    let length = blocks * block;
    let inputs = four(|seed| HostTensor::random(dtype, &[1, heads, length, HEAD_WIDTH], seed as u32, 1.0))?;
    let attention = Attention::new(context, layout, &inputs)?;
    context.submit(|encoder| attention.record(encoder))?;

    let reference = Reference {
        inputs: inputs.map(|input| input.to_f32()),
        stored: layout.positions().collect(),
        block,
        length,
    };
    let wanted: Vec<_> = rows.iter().map(|&row| reference.outputs(row)).collect();
    let errors = four(|output| {
        let got = context.download(&attention.outputs[output])?.to_f32();
        let pairs = rows
            .iter()
            .zip(&wanted)
            .flat_map(|(row, wanted)| got[row * HEAD_WIDTH..].iter().zip(wanted[output]));
        let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (&got, wanted)| {
            (error + (f64::from(got) - wanted).powi(2), size + wanted * wanted)
        });
        Ok(f64::sqrt(error / size))
    })?;
    Ok((attention, errors))
}

/// The diagonal block of each row, and the `REACH` before it.
fn causal_band(blocks: usize) -> Result<Layout> {
    let mask: Vec<bool> =
        (0..blocks).flat_map(|row| (0..blocks).map(move |col| col <= row && row <= col + REACH)).collect();
    Layout::from_mask(BLOCK, [1, blocks, blocks], &mask)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lengths = Vec::new();
    for argument in std::env::args().skip(1) {
        let length = argument
            .parse()
            .ok()
            .filter(|&length: &usize| (1..=1 << 20).contains(&length) && length.is_multiple_of(BLOCK));
        lengths
            .push(length.ok_or(format!("a length is a multiple of {BLOCK} up to 2^20, not `{argument}`"))?);
    }
    if lengths.is_empty() {
        lengths = vec![4096, 16_384, 65_536];
    }
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    println!(
        "{}, {} tier: f16, one head of {HEAD_WIDTH}, forward and backward",
        context.adapter_info().name,
        context.tier()
    );
    println!(
        "{:>8} {:>8} {:>10} {:>10} {:>18} {:>10}",
        "length", "blocks", "ms", "MB", "dense scores, MB", "error"
    );
    for length in lengths {
        let layout = causal_band(length / BLOCK)?;
        let rows: Vec<usize> = (0..16).map(|sample| sample * (length - 1) / 15).collect();
        let (attention, errors) = run(&context, DType::F16, &layout, &rows)?;
        if !errors.iter().all(|&error| error <= F16_BOUND) {
            return Err(format!("at length {length}, o, dq, dk and dv are off by {errors:?}").into());
        }
        println!(
            "{length:>8} {:>8} {:>10.3} {:>10.1} {:>18.1} {:>10.1e}",
            layout.stored_blocks(),
            attention.time(&context)?.as_secs_f64() * 1e3,
            attention.bytes() as f64 / 1e6,
            (attention.sparse.len() * length * length * DType::F16.size()) as f64 / 1e6,
            errors.into_iter().fold(0.0, f64::max),
        );
    }
    Ok(())
}

#[test]
fn equals_dense_masked_attention() -> Result<()> {
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    // The heads differ, and have an empty block row and a block that the causal mask hides.
    let mask = [1, 0, 1, 0, 0, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1].map(|stored| stored == 1);
    let two_heads = Layout::from_mask(16, [2, 3, 3], &mask)?;
    for (dtype, bound, layout, step) in
        [(DType::F32, 5e-5, two_heads, 1), (DType::F16, F16_BOUND, causal_band(6)?, 29)]
    {
        let [heads, blocks, _] = layout.shape();
        let rows: Vec<usize> = (0..heads * blocks * layout.block()).step_by(step).collect();
        let (_, errors) = run(&context, dtype, &layout, &rows)?;
        assert!(errors.iter().all(|&error| error <= bound), "{dtype}: {errors:?}");
    }
    Ok(())
}
