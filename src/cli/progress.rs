//! A progress bar on stderr, drawn only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows how many of `cases` are done and what comes next, until it is dropped.
pub fn bar(cases: usize) -> impl Fn(usize, &str) {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(cases as u64).with_style(style.expect("the template is valid"));
    let bar = bar.with_finish(ProgressFinish::AndClear);
    move |done, title| {
        bar.set_position(done as u64);
        bar.set_message(title.to_owned());
    }
}
