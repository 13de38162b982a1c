//! Whole models. `tests/data/models/generate.py` made the files, and their logits with transformers and llama.cpp.

mod families;
mod generation;
mod limits;
mod refusals;

use std::path::{Path, PathBuf};
use wgsparse::checkpoint::Checkpoint;
use wgsparse::model::{Model, Options, Weights};
use wgsparse::{Context, DType};
use wgsparse_gpu::with;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/models").join(name)
}

fn read(path: &Path) -> wgsparse::Result<Weights> {
    Weights::read(&Checkpoint::open(path)?)
}

fn options(dtype: DType, context: usize) -> Options {
    with!(Options::default(), dtype = Some(dtype), context = Some(context))
}

fn load(context: &Context, weights: &Weights, dtype: DType, positions: usize) -> Model {
    Model::load(context, weights, &options(dtype, positions), |_, _| {}).unwrap()
}
