//! `wgsparse run model`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_formats::files;
use wgsparse_gpu::host::memory::zeroed_bytes;
use wgsparse_gpu::host::shape::{Shaped, byte_count};
use wgsparse_gpu::{Context, DType, Error, HostTensor, Result, with};
use wgsparse_model::{Model, Options};
use wgsparse_reference::model as reference;

use super::source::{self, bytes_bar, locate};
use crate::run::{Command, Inputs, Job, Lookalike, Operation, Outputs};

pub const COMMANDS: &[Command] =
    &[Command::of::<Flags>("model", &[("ids", "[T]")], &[("logits", "[T, V] in f32")])];

/// A whole language model: ids to logits
#[derive(clap::Args)]
struct Flags {
    /// A Hugging Face directory, a GGUF file, or a repository on the hub
    #[arg(long, value_name = "PATH|NAME")]
    model: PathBuf,
    /// Feed this many tokens at a time through the cache; 1 is the decoding path [default: all]
    #[arg(long, value_name = "N")]
    step: Option<NonZeroUsize>,
    /// The tokens that the cache holds [default: those of `ids`]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
}

fn read_ids(inputs: &files::Inputs) -> Result<Vec<u32>> {
    let ids = inputs.index("ids")?;
    ids.dims::<1>("ids", "[T]")?;
    let convert = |(at, id): (usize, i32)| {
        u32::try_from(id).map_err(|_| {
            Error::tensor("ids", format!("entry {at} is {id}, but the vocabulary has no negative id"))
        })
    };
    ids.to_i32().into_iter().enumerate().map(convert).collect()
}

impl Operation for Flags {
    fn lookalikes(&self) -> &'static [Lookalike] {
        &[Lookalike::Unsupported(&["attention_mask", "position_ids"], "the tokens are one whole sequence")]
    }

    fn other_files(&self) -> Result<Vec<PathBuf>> {
        Ok(Checkpoint::open(locate(&self.model)?)?.paths())
    }

    fn job(&self, _: &dyn Inputs) -> Result<Job> {
        Err(Error::invalid("a whole model is not one call of an operator"))
    }

    fn run(&self, inputs: &dyn Inputs, context: Option<&Context>) -> Result<Outputs> {
        let inputs = inputs.files().ok_or_else(|| Error::invalid("`run model` takes its ids from a file"))?;
        let (ids, weights) = (read_ids(inputs)?, source::read(&self.model)?);
        weights.check_ids(&ids)?;
        let positions = self.context.unwrap_or(ids.len().max(1));
        if ids.len() > positions {
            return Err(Error::tensor(
                "ids",
                format!("has {} tokens, but the context holds {positions}", ids.len()),
            ));
        }
        let Some(context) = context else {
            let logits = reference::logits(&weights, inputs.wanted_type().unwrap_or(DType::F32), &ids)?;
            return Ok(Outputs { tensors: vec![("logits", logits)], plan: None });
        };
        let shape = [ids.len(), weights.architecture.vocabulary];
        let mut bytes = zeroed_bytes(byte_count(DType::F32, &shape)?)?;

        let options = with!(Options::default(), dtype = inputs.wanted_type(), context = Some(positions));
        // This comes first, since it asks whether the model fits beside what is allocated.
        let plan = Model::inspect(context, &weights, &options)?;
        let mut model = Model::load(context, &weights, &options, bytes_bar("loading"))?;
        let step = self.step.map_or(ids.len(), NonZeroUsize::get).clamp(1, positions);
        for (ids, rows) in ids.chunks(step).zip(bytes.chunks_mut(step * shape[1] * size_of::<f32>())) {
            rows.copy_from_slice(&model.logits(ids)?.bytes());
        }
        Ok(Outputs {
            tensors: vec![("logits", HostTensor::from_bytes(DType::F32, &shape, bytes)?)],
            plan: Some(plan),
        })
    }
}
