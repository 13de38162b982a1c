//! Compiles many kernels at once.

use rayon::prelude::*;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use web_time::Instant;

use crate::kernel::program::Program;
use crate::{Context, KernelPlan, Plan, Result, lock};

impl Context {
    /// Compiles the kernels of many inspected plans on all cores, so that their operators are then built quickly.
    ///
    /// It gives each kernel's WGSL and how long it took. One that fails does so again when its operator is built.
    #[doc(hidden)]
    pub fn compile_ahead(&self, plans: &[Plan]) -> Vec<(String, Duration)> {
        if !self.compiles_in_parallel() {
            return Vec::new();
        }
        let kernels = plans.iter().flat_map(|plan| &plan.kernels);
        let wanted: HashSet<_> = kernels.map(|kernel| Arc::as_ptr(&kernel.source)).collect();
        let mut programs: Vec<_> = lock(&self.shared.programs).values().cloned().collect();
        programs.retain(|program| wanted.contains(&Arc::as_ptr(&program.source)));
        let times = programs.iter().zip(self.compile_programs(&programs));
        times.filter_map(|(program, time)| Some((program.source.wgsl.clone(), time.ok()?))).collect()
    }

    /// Every kernel that was rendered for this device, also those that no plan lists, and whether it is compiled.
    #[doc(hidden)]
    pub fn kernels(&self) -> Vec<(KernelPlan, bool)> {
        let describe = |program: &Arc<Program>| {
            let (name, source) = (program.source.path.into(), Arc::clone(&program.source));
            (KernelPlan { name, tier: program.tier, tile: String::new(), source }, program.compiled().is_ok())
        };
        lock(&self.shared.programs).values().map(describe).collect()
    }

    /// Tells how long each took.
    pub(crate) fn compile_programs(&self, programs: &[Arc<Program>]) -> Vec<Result<Duration>> {
        let timed = |program: &Arc<Program>| {
            let started = Instant::now();
            program.compile(self).map(|()| started.elapsed())
        };
        match self.compiles_in_parallel() {
            // One task each, since some take a hundred times as long as others.
            true => programs.par_iter().with_max_len(1).map(timed).collect(),
            false => programs.iter().map(timed).collect(),
        }
    }

    /// OpenGL has one lock, which wgpu waits for only briefly, and a browser gives one thread.
    #[doc(hidden)]
    pub fn compiles_in_parallel(&self) -> bool {
        !matches!(self.adapter_info().backend, wgpu::Backend::Gl | wgpu::Backend::BrowserWebGpu)
    }
}
