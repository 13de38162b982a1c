//! `wgsparse shaders`.

use clap::Args;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wgsparse_bench::suites::SUITES;
use wgsparse_formats::files::{check_outputs, make_directory, write_bytes};
use wgsparse_formats::say;
use wgsparse_gpu::host::random;
use wgsparse_gpu::{Error, KernelPlan, Result};

use super::suite_options::SuiteOptions;
use super::{DeviceOptions, Outcome, complain, print};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: SuiteOptions,
    /// The directory to write to; it is made if it is missing
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
}

pub(super) fn run(Arguments { selection, output }: &Arguments, device: &DeviceOptions) -> Result<Outcome> {
    let context = device.open()?;
    let cases = match selection.select(SUITES, selection.timing_preset(std::slice::from_ref(&context))) {
        Ok(cases) => cases,
        Err(usage) => return Ok(usage),
    };
    make_directory(output)?;
    let inputs: Vec<_> = selection.input_files().into_iter().chain(device.tuning_input()).collect();

    let (mut written, mut skipped_any) = (HashSet::new(), false);
    for selected in &cases {
        let case = (selected.suite.case)(&selected.dimensions, selection.seed)?;
        for variant in &selected.variants {
            let title = format!("{} {}, variant {variant}", selected.suite.name, selected.dimensions);
            let plan =
                match case.footprint(variant).check_planning().and_then(|()| case.plan(&context, variant)) {
                    Err(error @ (Error::Unsupported(_) | Error::OutOfMemory(_))) => {
                        say!("note: skipped {title}: {error}");
                        skipped_any = true;
                        continue;
                    }
                    other => other?,
                };
            for kernel in plan.iter().flat_map(|plan| &plan.kernels) {
                if written.insert(Arc::clone(&kernel.source)) {
                    print(&format!(
                        "{}: {kernel}, first in {title}\n",
                        write_kernel(output, kernel, &inputs)?
                    ))?;
                }
            }
        }
    }
    if written.is_empty() && skipped_any {
        return Ok(complain(&"nothing was written: no case fits the device", Outcome::Error));
    }
    say!("wrote {} kernels to {}", written.len(), output.display());
    Ok(Outcome::Done)
}

/// Gives the WGSL file's name: its template and a checksum, so that a kernel has the same name in every run.
fn write_kernel(directory: &Path, kernel: &KernelPlan, inputs: &[PathBuf]) -> Result<String> {
    let checksum = kernel.wgsl().bytes().fold(0, |sum, byte| random::mix(sum ^ u32::from(byte)));
    let template = kernel.source.path.trim_end_matches(".wgsl").replace('/', "-");
    let name = format!("{template}-{checksum:08x}.wgsl");
    let path = directory.join(&name);
    check_outputs([&path, &path.with_extension("spv")], inputs)?;
    write_bytes(&path, kernel.wgsl().as_bytes())?;
    if let Some(words) = kernel.spirv()? {
        write_bytes(&path.with_extension("spv"), bytemuck::cast_slice(&words))?;
    }
    Ok(name)
}
