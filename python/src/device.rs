//! Lists the adapters, and opens one.

use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;
use wgsparse_bench::measure::runner::device_kind;
use wgsparse_gpu::{Context, ContextOptions, describe_driver, list_adapters, with};

use crate::boundary::{ParentOnly, work};
use crate::gpu::Gpu;

/// The name, kind, back end and driver.
type Adapter = (String, &'static str, String, String);

fn describe(info: &wgpu::AdapterInfo) -> Adapter {
    (info.name.clone(), device_kind(info.device_type), info.backend.to_string(), describe_driver(info))
}

#[pyfunction]
pub fn adapters(py: Python) -> PyResult<Vec<Adapter>> {
    let all =
        || list_adapters(wgpu::Backends::all()).iter().map(|adapter| describe(&adapter.get_info())).collect();
    work(py, || Ok(all()))
}

#[pyclass(frozen, module = "wgsparse._native")]
pub struct Device {
    pub gpu: ParentOnly<Arc<Gpu>>,
    #[pyo3(get)]
    adapter: Adapter,
    #[pyo3(get)]
    tier: String,
    #[pyo3(get)]
    notes: Vec<String>,
}

#[pymethods]
impl Device {
    #[new]
    fn new(
        py: Python,
        adapter: Option<String>,
        tier: Option<&str>,
        tuning: Option<PathBuf>,
        is_tuned: bool,
    ) -> PyResult<Self> {
        work(py, || {
            let options = with!(
                ContextOptions::with_software_fallback(),
                adapter,
                tier = tier.map(str::parse).transpose()?
            );
            let mut context = Context::new(&options)?;
            let mut notes = context.notes().to_vec();
            if let Some(path) = tuning {
                context = context.with_tuning(path)?;
            } else if let Some(path) =
                wgsparse::cli::default_tuning_path().filter(|path| is_tuned && path.exists())
            {
                // Nobody asked for this file, and it only makes things faster.
                match context.with_tuning(path) {
                    Ok(tuned) => context = tuned,
                    Err(error) => notes.push(format!("ignoring {error}; using the built-in rules")),
                }
            }
            let (adapter, tier) = (describe(context.adapter_info()), context.tier().to_string());
            Ok(Self { gpu: Arc::new(Gpu::new(context)?).into(), adapter, tier, notes })
        })
    }

    fn synchronize(&self, py: Python) -> PyResult<()> {
        work(py, || self.gpu.synchronize())
    }

    fn empty_cache(&self, py: Python) -> PyResult<()> {
        work(py, || self.gpu.empty_cache())
    }

    fn close(&self, py: Python) -> PyResult<()> {
        work(py, || {
            self.gpu.close();
            Ok(())
        })
    }

    /// The allocated bytes, and the plans that are kept.
    fn usage(&self, py: Python) -> PyResult<(u64, usize)> {
        work(py, || Ok((self.gpu.context()?.allocated_bytes(), self.gpu.plan_count())))
    }
}
