//! The example's own operator goes through the checks that wgsparse's operators do.

use pollster::block_on;
use std::sync::LazyLock;
use wgsparse::error::TensorFault;
use wgsparse::reference::{Bound, Exact, Expected, Guards, Placed, Sources};
use wgsparse::{HostTensor, Tier};

use super::rms_norm::{Config, Tensors};
use super::*;

const EPSILON: f32 = 1e-5;

static CONTEXT: LazyLock<Context> =
    LazyLock::new(|| Context::new(&ContextOptions::with_software_fallback()).unwrap());

fn random(dtype: DType, shape: &[usize], seed: u32) -> HostTensor {
    HostTensor::random(dtype, shape, seed, 1.0).unwrap()
}

fn norm(row: &[f64], weight: &[f64], epsilon: f32) -> Vec<f64> {
    let mean_square = row.iter().map(|value| value * value).sum::<f64>() / row.len() as f64;
    row.iter()
        .zip(weight)
        .map(|(value, weight)| value / (mean_square + f64::from(epsilon)).sqrt() * weight)
        .collect()
}

/// An output of `like`'s type and shape, whose rows are within `bound` of those that `row` gives.
fn expect(name: &'static str, like: &HostTensor, bound: Bound, row: impl Fn(usize) -> Vec<f64>) -> Expected {
    let (dtype, values): (_, Vec<_>) = (like.dtype(), (0..like.rows()).map(row).collect());
    let exact = move |value: f64| Exact::within(value, dtype.ulp(value) + 1e-5 * value.abs());
    Expected::new(name, dtype, like.shape(), bound, like.cols(), move |rows, cols| {
        rows.iter()
            .flat_map(|&row| cols.iter().map(move |&col| (row, col)))
            .map(|(row, col)| exact(values[row][col]))
            .collect()
    })
}

#[test]
fn the_norm_adds_to_its_stream_in_every_type_and_tier() {
    for context in [CONTEXT.clone(), CONTEXT.with_tier(Tier::Portable).unwrap()] {
        for (dtype, d) in DType::FLOATS.into_iter().flat_map(|dtype| [1, 37, 2051].map(|d| (dtype, d))) {
            let [stream, update] = [1, 2].map(|seed| random(dtype, &[2, 3, d], seed));
            let weight = random(dtype, &[d], 3);
            let sum = |row| -> Vec<f64> {
                stream.row(row).iter().zip(update.row(row)).map(|(a, b)| dtype.round(a + b)).collect()
            };
            let expected = [
                expect("stream", &stream, Bound::Bits, sum),
                expect("y", &stream, Bound::Single, |row| norm(&sum(row), &weight.row(0), EPSILON)),
            ];

            let operator =
                RmsNorm::new(&context, &Config { dtype, max_rows: 8, d, epsilon: EPSILON, adds: true })
                    .unwrap();
            let sources =
                Sources::new().with("stream", &stream).with("update", &update).with("weight", &weight);
            let guards = Guards::new(&context);
            let placed = Placed::run(&guards, &operator, &sources).unwrap();
            block_on(placed.verify(&context, &expected)).unwrap();
            block_on(guards.check()).unwrap();
        }
    }
}

#[test]
fn a_view_lets_the_norm_take_each_head_of_a_projection() {
    let (dtype, [tokens, heads, d]) = (DType::F16, [3, 4, 16]);
    let (q, weight) = (random(dtype, &[tokens, heads * d], 1), random(dtype, &[d], 2));
    let (stream, y) = (CONTEXT.upload(&q).unwrap(), CONTEXT.zeros(dtype, q.shape()).unwrap());
    let [stream, by_head] = &[&stream, &y].map(|tensor| tensor.view_as(&[tokens, heads, d]).unwrap());

    let config = Config { dtype, max_rows: tokens * heads, d, epsilon: EPSILON, adds: false };
    let tensors = Tensors { stream, update: None, weight: &CONTEXT.upload(&weight).unwrap(), y: by_head };
    CONTEXT.submit(|encoder| RmsNorm::new(&CONTEXT, &config)?.record(encoder, &tensors)).unwrap();

    let row = |token| q.row(token).chunks(d).flat_map(|head| norm(head, &weight.row(0), EPSILON)).collect();
    block_on(expect("y", &q, Bound::Single, row).verify_on(&CONTEXT, &y)).unwrap();
}

#[test]
fn the_norm_refuses_wrong_tensors_by_name() {
    let config = Config { dtype: DType::F32, max_rows: 2, d: 4, epsilon: EPSILON, adds: true };
    let operator = RmsNorm::new(&CONTEXT, &config).unwrap();
    let [stream, update, y, weight, tall] = &[&[2, 4][..], &[2, 4], &[2, 4], &[4], &[3, 4]]
        .map(|shape| CONTEXT.zeros(DType::F32, shape).unwrap());
    let right = Tensors { stream, update: Some(update), weight, y };
    operator.prepare(&right).unwrap();

    for (tensors, at_fault, expected) in [
        (Tensors { update: None, ..right }, "update", TensorFault::Missing),
        (Tensors { update: Some(stream), ..right }, "update", TensorFault::Aliased { with: "stream".into() }),
        (Tensors { stream: tall, ..right }, "stream", TensorFault::TooManyRows { planned: 2, found: 3 }),
        (Tensors { y: tall, ..right }, "y", TensorFault::Shape { expected: vec![2, 4], found: vec![3, 4] }),
    ] {
        let Err(Error::InvalidTensor { name, fault, .. }) = operator.prepare(&tensors) else {
            panic!("{expected}")
        };
        assert_eq!((name.as_str(), fault), (at_fault, expected));
    }
}

/// The same model with each MoE layer called by itself, and all else computed on the host.
fn logits_layer_by_layer(checkpoint: &Checkpoint, token: usize) -> Result<Vec<f64>> {
    let read = |name: &str| checkpoint.tensor(name)?.decode(DType::F32);
    let epsilon = checkpoint.get("rms_norm_eps")?.unwrap();
    let mut stream = read("model.embed_tokens.weight")?.row(token);
    for layer in 0..checkpoint.layers() {
        let weight = read(&format!("model.layers.{layer}.post_attention_layernorm.weight"))?.row(0);
        let x = HostTensor::from_f64(DType::F32, &[stream.len()], &norm(&stream, &weight, epsilon))?;
        let (config, stored) = checkpoint.layer(layer, DType::F32, 1)?;
        let sources = stored.iter().fold(Sources::new().with("x", &x), |all, (parameter, weights)| {
            all.with_weights(parameter.name(), weights)
        });
        let placed = Placed::run(&*CONTEXT, &Moe::new(&CONTEXT, &config)?, &sources)?;
        stream.iter_mut().zip(CONTEXT.download(&placed["y"])?.to_f64()).for_each(|(sum, term)| *sum += term);
    }
    let (normed, head) =
        (norm(&stream, &read("model.norm.weight")?.row(0), epsilon), read("lm_head.weight")?);
    Ok((0..head.rows()).map(|word| head.row(word).iter().zip(&normed).map(|(a, b)| a * b).sum()).collect())
}

#[test]
fn one_prepared_sequence_gives_the_logits_of_every_token() {
    let checkpoint = Checkpoint::open(TINY_MODEL).unwrap();
    let decoder = Decoder::load(&CONTEXT, &checkpoint, DType::F32).unwrap();
    for token in [3, 7, 3] {
        let (found, expected) =
            (decoder.logits(token).unwrap(), logits_layer_by_layer(&checkpoint, token).unwrap());
        let error: f64 = found.iter().zip(&expected).map(|(&a, b)| (f64::from(a) - b).powi(2)).sum();
        let size: f64 = expected.iter().map(|value| value * value).sum();
        assert!((error / size).sqrt() < 5e-5, "{found:?} is not {expected:?}");
    }
}

#[test]
fn layers_of_one_shape_share_their_scratch_memory() {
    // A context of its own, whose memory no other test adds to.
    let context = Context::new(&ContextOptions::with_software_fallback()).unwrap();
    let checkpoint = Checkpoint::open(TINY_MODEL).unwrap();
    let plan = |layer| Moe::new(&context, &checkpoint.layer(layer, DType::F32, 1).unwrap().0).unwrap();
    let scratch_bytes = plan(0).plan().scratch_bytes;
    assert!(scratch_bytes > 0 && context.allocated_bytes() == 0);

    let decoder = Decoder::load(&context, &checkpoint, DType::F32).unwrap();
    let loaded = context.allocated_bytes();
    let layers = [plan(0), plan(1)];
    assert_eq!(context.allocated_bytes(), loaded);
    drop(decoder);
    assert_eq!((context.allocated_bytes(), layers[1].plan().scratch_bytes), (scratch_bytes, scratch_bytes));
}
