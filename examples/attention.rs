//! Fused attention under a sliding window: a training step, and decoding from a growing cache.
//!
//!     cargo run --release --example attention [LENGTH…]
//!
//! At each length it checks sampled rows of the result and its gradients against plain attention on the CPU, and
//! prints the time and memory, which grow with the length and not with its square.

use std::time::{Duration, Instant};
use wgsparse::attention::{Attention, AttentionConfig, AttentionGradients, AttentionTensors};
use wgsparse::{Context, ContextOptions, DType, HostTensor, PreparedCall, Result};

const DTYPE: DType = DType::F16;
/// The query heads, which share one head of keys and values.
const HEADS: usize = 2;
const HEAD_SIZE: usize = 64;
const WINDOW: usize = 256;
const DECODED_TOKENS: usize = 8;
/// An idle GPU takes about this long to raise its clock.
const WARM_UP: Duration = Duration::from_millis(600);
/// The relative error allowed for attention in f16.
const BOUND: f64 = 2e-3;

fn config(queries: usize, keys: usize) -> AttentionConfig {
    let mut config = AttentionConfig::new(DTYPE, [1, HEADS, queries, HEAD_SIZE], [1, keys]);
    (config.causal, config.window) = (true, Some(WINDOW));
    config
}

/// Plans the forward and backward pass and runs them once. Gives the calls, their memory and their error.
fn train(context: &Context, tokens: &Tokens) -> Result<([PreparedCall; 2], usize, f64)> {
    let mut config = config(tokens.length, tokens.length);
    config.backward = true;
    let attention = Attention::new(context, &config)?;

    let upload = |input| context.upload(&tokens.part(input, 0..tokens.length)?);
    let (q, k, v, d_o) = (&upload(Q)?, &upload(K)?, &upload(V)?, &upload(D_O)?);
    let like = |tensor: &wgsparse::Tensor| context.zeros(DTYPE, tensor.shape());
    let (o, dq, dk, dv) = (&like(q)?, &like(q)?, &like(k)?, &like(v)?);
    let lse = &context.zeros(DType::F32, &q.shape()[..3])?;

    let forward = AttentionTensors { q, k, v, lengths: None, mask: None, sinks: None, o, lse: Some(lse) };
    let gradients = AttentionGradients { forward, d_o, dq, dk, dv, dsinks: None };
    let calls = [attention.prepare(&forward)?, attention.prepare_backward(&gradients)?];
    submit(context, &calls)?;

    let places: Vec<_> = (0..4).map(|sample| sample * (tokens.length - 1) / 3).collect();
    let wanted: Vec<_> = places.iter().map(|&place| tokens.outputs(place)).collect();
    let mut worst = 0.0;
    for (index, output) in [o, dq, dk, dv].into_iter().enumerate() {
        let values = context.download(output)?.to_f32();
        let got = places.iter().flat_map(|place| &values[place * HEAD_SIZE..][..HEAD_SIZE]);
        worst = relative_error(got, wanted.iter().flat_map(|rows| rows[index])).max(worst);
    }
    let tensors = [q, k, v, d_o, o, lse, dq, dk, dv];
    let bytes = tensors.map(|tensor| tensor.shape().iter().product::<usize>() * tensor.dtype().size());
    Ok((calls, bytes.iter().sum::<usize>() + attention.plan().scratch_bytes as usize, worst))
}

/// One plan takes a prompt, and then each further token. Gives the error of every call's last row.
fn decode(context: &Context, tokens: &Tokens) -> Result<f64> {
    let prompt = tokens.length - DECODED_TOKENS;
    let attention = Attention::new(context, &config(prompt, tokens.length))?;
    let cache = || context.zeros(DTYPE, &[1, 1, tokens.length, HEAD_SIZE]);
    let (k, v, lengths) = (&cache()?, &cache()?, &context.zeros(DType::I32, &[1])?);

    let (mut got, mut wanted) = (Vec::new(), Vec::new());
    for new in std::iter::once(0..prompt).chain((prompt..tokens.length).map(|place| place..place + 1)) {
        // A model's own kernels would write these four on the GPU.
        context.write_rows(k, new.start, &tokens.part(K, new.clone())?)?;
        context.write_rows(v, new.start, &tokens.part(V, new.clone())?)?;
        context.write(lengths, &HostTensor::from_i32(&[1], &[new.end as i32])?)?;
        let q = &context.upload(&tokens.part(Q, new.clone())?)?;

        let (o, lse) = (&context.zeros(DTYPE, q.shape())?, &context.zeros(DType::F32, &q.shape()[..3])?);
        let tensors =
            AttentionTensors { q, k, v, lengths: Some(lengths), mask: None, sinks: None, o, lse: Some(lse) };
        context.submit(|encoder| attention.record(encoder, &tensors))?;
        got.extend(&context.download(o)?.to_f32()[(new.len() - 1) * HEAD_SIZE..][..HEAD_SIZE]);
        wanted.extend(tokens.outputs(new.end - 1)[0]);
    }
    Ok(relative_error(&got, wanted))
}

fn submit(context: &Context, calls: &[PreparedCall]) -> Result<()> {
    context.submit(|encoder| {
        calls.iter().for_each(|call| call.record(encoder));
        Ok(())
    })
}

/// The median wall time of a submission.
fn time(context: &Context, calls: &[PreparedCall]) -> Result<Duration> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < 2 * WARM_UP {
        let submitted = Instant::now();
        submit(context, calls)?;
        context.wait()?;
        times.push(submitted.elapsed());
    }
    let mut warm = times.split_off(times.len() / 2);
    warm.sort();
    Ok(warm[warm.len() / 2])
}

/// Infinite for a result with NaN.
fn relative_error<'a>(got: impl IntoIterator<Item = &'a f32>, wanted: impl IntoIterator<Item = f64>) -> f64 {
    let (error, size) = got.into_iter().zip(wanted).fold((0.0, 0.0), |(error, size), (&got, wanted)| {
        (error + (f64::from(got) - wanted).powi(2), size + wanted * wanted)
    });
    if error.is_nan() { f64::INFINITY } else { f64::sqrt(error / size) }
}

const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const D_O: usize = 3;
const INPUT_HEADS: [usize; 4] = [HEADS, 1, 1, HEADS];

/// Random inputs, and their attention on the CPU.
struct Tokens {
    length: usize,
    inputs: Vec<Vec<f32>>,
}

impl Tokens {
    fn new(length: usize) -> Result<Self> {
        let random =
            |input| HostTensor::random(DTYPE, &[INPUT_HEADS[input] * length, HEAD_SIZE], input as u32, 1.0);
        let inputs = [Q, K, V, D_O].into_iter().map(|input| Ok(random(input)?.to_f32()));
        Ok(Self { length, inputs: inputs.collect::<Result<_>>()? })
    }

    fn row(&self, input: usize, head: usize, place: usize) -> &[f32] {
        &self.inputs[input][(head * self.length + place) * HEAD_SIZE..][..HEAD_SIZE]
    }

    fn part(&self, input: usize, places: std::ops::Range<usize>) -> Result<HostTensor> {
        let heads = INPUT_HEADS[input];
        let rows = (0..heads).flat_map(|head| places.clone().map(move |place| self.row(input, head, place)));
        HostTensor::from_f32(DTYPE, &[1, heads, places.len(), HEAD_SIZE], &rows.collect::<Vec<_>>().concat())
    }

    /// Each key that a query sees, with its weight and the gradient of its product with the query.
    fn weights(&self, head: usize, query: usize) -> Vec<(usize, f64, f64)> {
        let dot = |own, other, key| {
            let pairs = self.row(own, head, query).iter().zip(self.row(other, 0, key));
            pairs.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
        };
        let scale = (HEAD_SIZE as f64).sqrt().recip();
        let keys = (query + 1).saturating_sub(WINDOW)..=query;
        let terms: Vec<_> = keys.map(|key| (key, (scale * dot(Q, K, key)).exp(), dot(D_O, V, key))).collect();
        let sum: f64 = terms.iter().map(|(_, power, _)| power).sum();
        let mean: f64 = terms.iter().map(|(_, power, slope)| power / sum * slope).sum();
        terms
            .iter()
            .map(|&(key, power, slope)| (key, power / sum, scale * power / sum * (slope - mean)))
            .collect()
    }

    /// The first head's row of o, dq, dk and dv.
    fn outputs(&self, place: usize) -> [[f64; HEAD_SIZE]; 4] {
        let mut outputs = [[0.0; HEAD_SIZE]; 4];
        let mut add = |output: usize, factor: f64, row: &[f32]| {
            outputs[output].iter_mut().zip(row).for_each(|(sum, &value)| *sum += factor * f64::from(value));
        };
        for (key, weight, slope) in self.weights(0, place) {
            add(0, weight, self.row(V, 0, key));
            add(1, slope, self.row(K, 0, key));
        }
        for head in 0..HEADS {
            for query in place..self.length.min(place + WINDOW) {
                for (_, weight, slope) in self.weights(head, query).into_iter().filter(|term| term.0 == place)
                {
                    add(2, slope, self.row(Q, head, query));
                    add(3, weight, self.row(D_O, head, query));
                }
            }
        }
        outputs
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lengths = Vec::new();
    for argument in std::env::args().skip(1) {
        let length = argument.parse().ok().filter(|length: &usize| (16..=1 << 20).contains(length));
        lengths.push(length.ok_or(format!("a length is a number from 16 to 2^20, not `{argument}`"))?);
    }
    if lengths.is_empty() {
        lengths = vec![8192, 32_768, 131_072];
    }
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    println!(
        "{}, {} tier: {DTYPE}, {HEADS} heads of {HEAD_SIZE} over 1, a window of {WINDOW}",
        context.adapter_info().name,
        context.tier()
    );
    println!(
        "{:>8} {:>26} {:>8} {:>16} {:>16}",
        "length", "forward and backward, ms", "MB", "training error", "decoding error"
    );
    for length in lengths {
        let tokens = Tokens::new(length)?;
        let (calls, bytes, training_error) = train(&context, &tokens)?;
        let decoding_error = decode(&context, &tokens)?;
        if training_error.max(decoding_error) > BOUND {
            return Err(format!(
                "at length {length}, the errors are {training_error:e} and {decoding_error:e}"
            )
            .into());
        }
        println!(
            "{length:>8} {:>26.3} {:>8.1} {training_error:>16.1e} {decoding_error:>16.1e}",
            time(&context, &calls)?.as_secs_f64() * 1e3,
            bytes as f64 / 1e6,
        );
    }
    Ok(())
}

#[test]
fn training_and_decoding_equal_plain_attention() -> Result<()> {
    let (context, tokens) = (Context::new(&ContextOptions::with_software_fallback())?, Tokens::new(300)?);
    let errors = [train(&context, &tokens)?.2, decode(&context, &tokens)?];
    assert!(errors.iter().all(|&error| error <= BOUND), "{errors:?}");
    Ok(())
}
