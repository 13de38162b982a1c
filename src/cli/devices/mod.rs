//! `wgsparse devices`: the adapters, and why a GPU is missing.

#[cfg(target_os = "linux")]
mod diagnosis;
#[cfg(target_os = "linux")]
mod system;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use wgpu::{Backend, Backends, DeviceType};
use wgsparse_bench::measure::runner::device_kind;
use wgsparse_bench::report::table::wrap;
use wgsparse_formats::text::printable;
use wgsparse_gpu::{
    Capabilities, Context, ContextOptions, DType, Result, Tier, describe_driver, list_adapters,
};

use super::{DeviceOptions, Outcome, print, terminal_width};

/// Where the values of an adapter's table start.
const VALUE_COLUMN: usize = 16;

/// Finding no adapter is an answer, not an error, unless one was asked for by name.
pub(super) fn run(device: &DeviceOptions) -> Result<Outcome> {
    print(&report(&device.context_options()))?;
    device.check_named()?;
    Ok(Outcome::Done)
}

/// Describes the adapters of the back ends, in the order that `--adapter` counts them.
/// Each is opened with `options`, to show what its probes find.
fn report(options: &ContextOptions) -> String {
    let backends = options.backends;
    let adapters = list_adapters(backends);
    let mut sections: Vec<Vec<String>> =
        adapters.iter().enumerate().map(|(index, adapter)| describe(index, adapter, options)).collect();
    let described = sections.len();
    if adapters.is_empty() {
        sections.push(vec!["No adapter was found.".into()]);
    }
    if !adapters.iter().any(is_native_gpu) {
        let all = if backends.is_all() { adapters } else { list_adapters(Backends::all()) };
        sections.push(explain(&all));
    }
    // Only an adapter's table is wrapped: a command in a fix must stay on one line, to be copied.
    let shown = |place: usize, line: &String| match place < described {
        true => wrap(line, VALUE_COLUMN, terminal_width()),
        false => printable(line) + "\n",
    };
    let text = |(place, lines): (usize, Vec<String>)| {
        lines.iter().map(|line| shown(place, line)).collect::<String>()
    };
    sections.into_iter().enumerate().map(text).collect::<Vec<_>>().join("\n")
}

fn is_gpu(adapter: &wgpu::Adapter) -> bool {
    adapter.get_info().device_type != DeviceType::Cpu
}

/// OpenGL offers neither subgroups nor matrices, so a GPU that only it reaches still needs a diagnosis.
fn is_native_gpu(adapter: &wgpu::Adapter) -> bool {
    is_gpu(adapter) && adapter.get_info().backend != Backend::Gl
}

/// Why the list has no GPU, given the adapters of every back end.
fn explain(all: &[wgpu::Adapter]) -> Vec<String> {
    if let Some(info) = all.iter().find(|adapter| is_native_gpu(adapter)).map(wgpu::Adapter::get_info) {
        return vec![format!("Without --backend, {} is found through {}.", info.name, info.backend)];
    }
    let heading = match all.iter().any(is_gpu) {
        true => "A GPU was found only through OpenGL, which has only the portable tier.",
        false => "No hardware GPU was found.",
    };
    let mut lines = vec![heading.to_owned()];
    #[cfg(not(target_os = "linux"))]
    lines.push("Install the current driver from your GPU's maker.".into());
    #[cfg(target_os = "linux")]
    for finding in diagnosis::diagnose(&system::System::current()) {
        lines.extend([format!("  - {}", finding.problem), format!("    Fix: {}", finding.fix)]);
    }
    lines
}

/// What an adapter has once it is probed. A lower tier in `options` skips the probes, which may crash a driver.
fn probed(adapter: &wgpu::Adapter, options: &ContextOptions) -> Capabilities {
    let mut reported = Capabilities::of_adapter(adapter);
    if reported.tier() < Tier::Matrix || options.tier.is_some_and(|tier| tier < Tier::Matrix) {
        return reported;
    }
    match Context::from_adapter(adapter, &ContextOptions::default()) {
        Ok(context) => return context.capabilities().clone(),
        Err(error) => reported.caveats.push(error.to_string()),
    }
    reported
}

fn describe(index: usize, adapter: &wgpu::Adapter, options: &ContextOptions) -> Vec<String> {
    describe_as(index, adapter, &probed(adapter, options))
}

fn describe_as(index: usize, adapter: &wgpu::Adapter, capabilities: &Capabilities) -> Vec<String> {
    let info = adapter.get_info();
    let subgroups = match capabilities.subgroup_sizes.clone().map(|sizes| sizes.into_inner()) {
        Some((least, most)) if least == most => format!("{least} lanes"),
        Some((least, most)) => format!("{least} to {most} lanes"),
        None => "none".into(),
    };
    let subgroups = match capabilities.learned_lanes {
        Some(lanes) => format!("{subgroups}; {lanes} in matrix kernels"),
        None => subgroups,
    };
    let memory = match capabilities.memory_bytes {
        Some(bytes) if capabilities.software => format!("{} of the host's", size(bytes)),
        Some(bytes) => size(bytes),
        None => "not reported".into(),
    };
    let bindings = format!(
        "{} each, {} a kernel, offsets aligned to {} bytes",
        size(capabilities.binding_bytes as u64),
        capabilities.storage_bindings,
        capabilities.offset_alignment
    );
    let workgroups = format!(
        "{} threads and {} each, {} a grid dimension",
        capabilities.workgroup_threads,
        size(capabilities.workgroup_bytes as u64),
        capabilities.grid_width
    );
    let facts = [
        ("kind", device_kind(info.device_type).into()),
        ("back end", info.backend.to_string()),
        ("driver", describe_driver(&info)),
        ("tier", capabilities.tier().to_string()),
        ("products", products(capabilities)),
        ("matrices", matrices(&adapter.cooperative_matrix_properties())),
        ("subgroups", subgroups),
        (
            "timestamps",
            if capabilities.timestamps { "yes" } else { "no; times are by the wall clock" }.into(),
        ),
        ("memory", memory),
        ("bindings", bindings),
        ("workgroups", workgroups),
    ];
    let faults = known_faults(&info, capabilities).into_iter().map(|fault| ("known fault", fault));
    let notes = capabilities.caveats.iter().map(|note| ("note", note.clone()));
    let lines =
        facts.into_iter().chain(notes).chain(faults).map(|(name, value)| format!("   {name:<12} {value}"));
    [format!("{index}: {}", info.name)].into_iter().chain(lines).collect()
}

/// The unit that multiplies each element type.
fn products(capabilities: &Capabilities) -> String {
    let unit = |dtype| match capabilities.fragment_for(dtype) {
        Ok(side) => format!("{dtype} on {side}x{side}x{side} matrices"),
        Err(_) => format!("{dtype} by FMA"),
    };
    DType::FLOATS.map(unit).join(", ")
}

/// Every shape that the adapter offers through wgpu, used or not.
fn matrices(offered: &[wgpu::CooperativeMatrixProperties]) -> String {
    let name = |matrix: &wgpu::CooperativeMatrixProperties| {
        let shape = format!("{}x{}x{}", matrix.m_size, matrix.n_size, matrix.k_size);
        format!("{shape} {:?} into {:?}", matrix.ab_type, matrix.cr_type).to_lowercase()
    };
    let mut names: Vec<String> = offered.iter().map(name).collect();
    names.sort();
    names.dedup();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn known_faults(info: &wgpu::AdapterInfo, capabilities: &Capabilities) -> Vec<String> {
    let loops = capabilities.loop_budget.map(|budget| {
        format!(
            "loops end silently after {budget} iterations; longer work is split or refused (not in Mesa 26.2)"
        )
    });
    let nan = info
        .name
        .contains("llvmpipe")
        .then(|| "comparisons and max() ignore NaN; the kernels test its bits".into());
    loops.into_iter().chain(nan).collect()
}

fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(3);
    let amount = format!("{:.1}", bytes as f64 / f64::from(1 << (10 * power)));
    format!("{} {}", amount.trim_end_matches(".0"), ["bytes", "KiB", "MiB", "GiB"][power as usize])
}
