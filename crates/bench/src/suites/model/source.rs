//! What `--model` names: a path, or a repository on the hub.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::{Path, PathBuf};
use wgsparse_formats::checkpoint::Checkpoint;
use wgsparse_gpu::Result;
use wgsparse_model::{Weights, hub};

/// Shows on a terminal how many bytes are done, from its first call until it is dropped.
pub fn bytes_bar(title: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let style = ProgressStyle::with_template("{msg} {bar:24} {decimal_bytes}/{decimal_total_bytes} {eta}");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid")).with_message(title);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    move |done, all| {
        bar.update(|state| {
            state.set_len(all);
            state.set_pos(done);
        })
    }
}

/// The model's path, after any download.
pub fn locate(model: &Path) -> Result<PathBuf> {
    hub::locate(model, bytes_bar("downloading"))
}

pub(super) fn read(model: &Path) -> Result<Weights> {
    Weights::read(&Checkpoint::open(locate(model)?)?)
}
