//! Loads one MoE layer of a checkpoint, prefills a prompt, and then decodes a token at a time.
//!
//!     cargo run --release --example decode -- Qwen3-30B-A3B-Q4_K_M.gguf 7
//!
//! Without arguments it takes a tiny checkpoint of the tests.

use wgsparse::checkpoint::Checkpoint;
use wgsparse::moe::{Moe, Tensors};
use wgsparse::{Context, ContextOptions, DType, HostTensor};

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoints/qwen3moe_q4_k_m.gguf");
const DTYPE: DType = DType::F16;
const MOST_TOKENS: usize = 512;
const PROMPT_TOKENS: usize = 48;

/// Gives how far the decoded tokens' results are from the same tokens' prefilled ones.
fn prefill_and_decode(path: &str, layer: usize) -> wgsparse::Result<f32> {
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    let (config, stored) = Checkpoint::open(path)?.layer(layer, DTYPE, MOST_TOKENS)?;
    let parameters = &config.upload(&context, &stored)?;
    let bytes: u64 = parameters.values().map(|weights| weights.bytes()).sum();
    println!(
        "{} of {} experts in {:?}, {bytes} bytes on the GPU",
        config.top_k, config.experts, config.formats
    );

    // One plan and one set of tensors serve every length, through views of their first rows.
    let moe = Moe::new(&context, &config)?;
    let [x, y] =
        [context.zeros(DTYPE, &[MOST_TOKENS, config.d])?, context.zeros(DTYPE, &[MOST_TOKENS, config.d])?];
    let indices = context.zeros(DType::I32, &[MOST_TOKENS, config.top_k])?;
    let prepare = |tokens: usize| {
        let [x, y, indices] = [&x, &y, &indices].map(|tensor| tensor.view_rows(0..tokens));
        moe.prepare(&Tensors { x: &x?, parameters, y: &y?, indices: &indices?, weights: None })
    };
    let run = |call: &wgsparse::PreparedCall, tokens: &HostTensor| {
        context.write_rows(&x, 0, tokens)?;
        context.submit(|encoder| {
            call.record(encoder);
            Ok(())
        })?;
        context.download(&y.view_rows(0..tokens.shape()[0])?).map(|results| results.to_f32())
    };

    let prompt = HostTensor::random(DTYPE, &[PROMPT_TOKENS, config.d], 0, 1.0)?;
    let prefilled = run(&prepare(PROMPT_TOKENS)?, &prompt)?;

    // A step is validated once. A real model would feed it new tokens; the prompt's own can be compared.
    let step = prepare(1)?;
    let mut decoded = Vec::new();
    for token in prompt.to_f32().chunks(config.d) {
        decoded.extend(run(&step, &HostTensor::from_f32(DTYPE, &[1, config.d], token)?)?);
    }
    let squared_error: f32 = decoded.iter().zip(&prefilled).map(|(a, b)| (a - b).powi(2)).sum();
    Ok((squared_error / prefilled.iter().map(|value| value * value).sum::<f32>()).sqrt())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let difference = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => prefill_and_decode(TINY_MODEL, 1)?,
        [path, layer] => prefill_and_decode(path, layer.parse()?)?,
        _ => return Err("usage: decode [MODEL LAYER]".into()),
    };
    println!("decoding and prefill differ by {difference:.1e}");
    Ok(())
}

#[test]
fn decoding_agrees_with_prefill() {
    assert!(prefill_and_decode(TINY_MODEL, 1).unwrap() < 2e-3);
}
