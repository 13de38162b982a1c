//! Reads a checkpoint as a whole model. A setting or a tensor that would change the result is used, or else refused.

mod config_json;
mod gguf;
mod keys;
mod rope_scaling;
mod tensors;

use crate::api::moe::{self, Formats, Parameter, Parameters};
use crate::api::rope::NormOver;
use crate::api::{Checkpoint, DType, HostTensor, HostWeights, Result};
use crate::weights::vector;
use crate::{Architecture, Layer, Projection, Weights};
use tensors::{Names, Reader};

/// What a checkpoint's keys say of its model.
struct Settings {
    architecture: Architecture,
    names: Names,
    /// One for each layer.
    windows: Vec<Option<usize>>,
    /// Whether q, k and v, whether o, and whether a dense block have biases. `None` leaves it to the tensors.
    biases: [Option<bool>; 3],
    has_sinks: bool,
    /// Whether the embedding is the head, if there is no other.
    may_tie: bool,
}

impl Weights {
    /// Describes the model of a checkpoint. Only its small vectors are read.
    ///
    /// A family that is not known, a setting that is not implemented, and a tensor that is missing, misshapen or of no use
    /// are each an [`Error::File`](wgsparse_gpu::Error::File) that names it.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let mut reader = Reader::new(checkpoint);
        let settings = match checkpoint.path().is_dir() {
            true => config_json::read(&mut reader)?,
            false => gguf::read(&mut reader)?,
        };
        let (Settings { architecture, names, .. }, count) = (&settings, settings.windows.len());
        let table = [architecture.vocabulary, architecture.d];
        let weights = Self {
            embedding: reader.required(names.embedding, &table)?,
            layers: (0..count).map(|index| layer(&mut reader, &settings, index)).collect::<Result<_>>()?,
            norm: reader.required(names.norm, &[architecture.d])?,
            head: reader.optional(names.head, &table, (!settings.may_tie).then_some(true))?,
            architecture: architecture.clone(),
        };
        reader.refuse_unused().map(|()| weights)
    }
}

fn layer(reader: &mut Reader, settings: &Settings, index: usize) -> Result<Layer> {
    let (Settings { architecture, names, .. }, [qkv_bias, o_bias, _]) = (settings, settings.biases);
    let (d, widths) = (architecture.d, architecture.qkv_widths());
    let name = |rest: &str| format!("{}{index}.{rest}", names.layers);

    let mut qkv = Vec::new();
    for (rest, width) in names.qkv.into_iter().zip(widths) {
        qkv.push(reader.projection(&name(rest), [width, d], qkv_bias)?);
    }
    let mut qk_norms = Vec::new();
    for (rest, width) in names.qk_norms.into_iter().zip(widths).filter(|_| architecture.qk_norm.is_some()) {
        let length =
            if architecture.qk_norm == Some(NormOver::Heads) { architecture.head_size() } else { width };
        qk_norms.extend(std::iter::repeat_n(reader.required(&name(rest), &[length])?, width / length));
    }
    let (ffn, mut ffn_parameters) = match reader.has(&name(&format!("{}.weight", names.dense[1]))) {
        true => dense_block(reader, names.dense.map(name), d, settings.biases[2])?,
        false => reader.moe_block(index, names.moe_blocks.iter().map(|block| name(block)))?,
    };
    ffn_parameters.insert(Parameter::Norm, reader.required(&name(names.ffn_norm), &[d])?);
    Ok(Layer {
        norm: reader.required(&name(names.attention_norm), &[d])?,
        qkv: Projection::join(&qkv)?,
        qk_norm: architecture.qk_norm.map(|_| vector(&qk_norms, 1.0)).transpose()?,
        window: settings.windows[index],
        sinks: reader.optional(&name(names.sinks), &[architecture.heads], Some(settings.has_sinks))?,
        o: reader.projection(&name(names.o), [d, widths[0]], o_bias)?,
        ffn,
        ffn_parameters,
    })
}

/// A dense SwiGLU block, as the only expert of a MoE layer. Its score is the softmax of one logit, and so is 1.
fn dense_block(
    reader: &mut Reader,
    [gate, up, down]: [String; 3],
    d: usize,
    has_biases: Option<bool>,
) -> Result<(moe::Config, Parameters<HostWeights>)> {
    use Parameter::*;
    let width = reader.shape::<2>(&format!("{up}.weight"))?[0];
    let has_biases = has_biases.unwrap_or(reader.has(&format!("{up}.bias")));
    let mut parameters = Parameters::from([(Router, HostTensor::zeros(DType::F32, &[1, d])?.into())]);
    for (name, [rows, cols], [matrix, bias]) in [
        (gate, [width, d], [Gate, GateBias]),
        (up, [width, d], [Up, UpBias]),
        (down, [d, width], [Down, DownBias]),
    ] {
        let projection = reader.projection(&name, [rows, cols], Some(has_biases))?;
        parameters.insert(matrix, projection.w.view_as(&[1, rows, cols])?);
        if let Some(values) = projection.bias {
            parameters.insert(bias, values.view_as(&[1, rows])?);
        }
    }
    let mut config = moe::Config::new(DType::F32, 1, 1, d, width);
    let [gate, up, down] = [Gate, Up, Down].map(|matrix| parameters[&matrix].format());
    (config.top_k, config.has_expert_biases, config.formats) = (1, has_biases, Formats { gate, up, down });
    Ok((config, parameters))
}
