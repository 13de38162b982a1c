//! The frame of a decoder on the public API: a residual stream through every MoE block of a checkpoint, from a
//! token's embedding to its logits, in one pass. Attention is left out to keep it short, so the logits are not the
//! model's own.
//!
//!     cargo run --release --example decoder -- OLMoE-1B-7B-0924 42
//!
//! It takes a Hugging Face directory whose layers are all MoE layers. Without arguments it takes a tiny one of the tests.

mod rms_norm;
#[cfg(test)]
mod tests;

use wgsparse::checkpoint::Checkpoint;
use wgsparse::copy::{self, TensorCopy};
use wgsparse::dense::{self, Dense};
use wgsparse::moe::{self, Moe};
use wgsparse::{Context, ContextOptions, DType, Error, Result, Sequence, Tensor};

use rms_norm::RmsNorm;

const TINY_MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/checkpoints/olmoe");

struct Decoder {
    context: Context,
    embeddings: Tensor,
    copy: TensorCopy,
    /// `[1, D]`.
    stream: Tensor,
    /// Everything from the stream to the logits.
    step: Sequence,
    logits: Tensor,
}

impl Decoder {
    fn load(context: &Context, checkpoint: &Checkpoint, dtype: DType) -> Result<Self> {
        // A quantized tensor is decoded here; `upload_weights` would keep it quantized.
        let upload = |name: &str| context.upload(&checkpoint.tensor(name)?.decode(dtype)?);
        let epsilon =
            checkpoint.get("rms_norm_eps")?.ok_or(Error::invalid("the model has no `rms_norm_eps`"))?;
        let (embeddings, head) = (upload("model.embed_tokens.weight")?, upload("lm_head.weight")?);
        let (vocabulary, d) = (head.rows(), head.cols());
        let row = || context.zeros(dtype, &[1, d]);
        let (stream, normed, update) = (row()?, row()?, row()?);

        // Each block's result is added to the stream by the norm that follows it.
        let add_norm = |step: &mut Sequence, weight: &str, adds: bool| {
            let norm = RmsNorm::new(context, &rms_norm::Config { dtype, max_rows: 1, d, epsilon, adds })?;
            let (update, weight) = (adds.then_some(&update), &upload(weight)?);
            step.add(&norm, &rms_norm::Tensors { stream: &stream, update, weight, y: &normed })
        };
        let mut step = Sequence::new();
        for layer in 0..checkpoint.layers() {
            add_norm(&mut step, &format!("model.layers.{layer}.post_attention_layernorm.weight"), layer > 0)?;
            let (config, stored) = checkpoint.layer(layer, dtype, 1)?;
            let tensors = moe::Tensors {
                x: &normed,
                parameters: &config.upload(context, &stored)?,
                y: &update,
                indices: &context.zeros(DType::I32, &[1, config.top_k])?,
                weights: None,
            };
            // The layers have equal configurations, so they share one set of kernels and scratch memory.
            step.add(&Moe::new(context, &config)?, &tensors)?;
        }
        add_norm(&mut step, "model.norm.weight", true)?;

        let mut config = dense::Config::new(dtype, 1, vocabulary, d);
        config.trans_b = true;
        let logits = context.zeros(dtype, &[1, vocabulary])?;
        step.add(&Dense::new(context, &config)?, &dense::Tensors { a: &normed, b: &head, c: &logits })?;

        let copy = TensorCopy::new(context, &copy::Config::new(dtype))?;
        Ok(Self {
            context: context.clone(),
            embeddings,
            copy,
            stream,
            step,
            logits: logits.view_as(&[vocabulary])?,
        })
    }

    fn logits(&self, token: usize) -> Result<Vec<f32>> {
        let source = &self.embeddings.view_rows(token..token.saturating_add(1))?;
        self.context.submit(|encoder| {
            self.copy.record(encoder, &copy::Tensors { source, destination: &self.stream })?;
            self.step.record(encoder);
            Ok(())
        })?;
        Ok(self.context.download(&self.logits)?.to_f32())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (path, token) = match &arguments[..] {
        [] => (TINY_MODEL, 3),
        [path, token] => (path.as_str(), token.parse()?),
        _ => return Err("usage: decoder [MODEL TOKEN]".into()),
    };
    let context = Context::new(&ContextOptions::with_software_fallback())?;
    let decoder = Decoder::load(&context, &Checkpoint::open(path)?, DType::Bf16)?;
    println!(
        "{} dispatches, {} bytes on the GPU",
        decoder.step.dispatches().count(),
        context.allocated_bytes()
    );
    let logits = decoder.logits(token)?;
    println!("the first logits are {:?}", &logits[..logits.len().min(8)]);
    Ok(())
}
