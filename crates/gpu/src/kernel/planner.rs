//! Collects an operator's kernels and scratch memory, so they can be inspected before they exist.

use crate::Limit;
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;
use web_time::Instant;

use crate::device::context::Shared;
use crate::kernel::fixed::Fixed;
use crate::kernel::program::Program;
use crate::kernel::source::Source;
use crate::{
    Capabilities, Context, DType, Decision, Error, HostTensor, Kernel, KernelPlan, Placement, Plan,
    Reachable, Result, Shader, Tensor, Tier, describe_driver, distinct, lock,
};

/// A tensor that the operator owns. It exists once its planner has been built.
#[derive(Clone)]
pub struct Scratch {
    dtype: DType,
    shape: Vec<usize>,
    pieces: usize,
    /// What it starts with, if not zeros.
    contents: Option<HostTensor>,
    tensor: Arc<OnceLock<Tensor>>,
}

/// Index tables by device and name, for the operators that share a sparsity pattern.
#[derive(Default)]
pub struct Tables(Mutex<Vec<(Weak<Shared>, String, Scratch)>>);

impl Scratch {
    pub fn pieces(&self) -> usize {
        self.pieces
    }
}

impl std::ops::Deref for Scratch {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.tensor.get().expect("an operator is handed out only after its planner is built")
    }
}

pub struct Planner {
    context: Context,
    dtype: DType,
    programs: Vec<Arc<Program>>,
    scratch: Vec<Scratch>,
    plan: Plan,
}

impl Planner {
    pub fn new(context: &Context, dtype: DType) -> Self {
        let plan = Plan {
            tier: Tier::Portable,
            kernels: Vec::new(),
            scratch_bytes: 0,
            notes: context.notes().to_vec(),
            decisions: Vec::new(),
        };
        Self { context: context.clone(), dtype, programs: Vec::new(), scratch: Vec::new(), plan }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn capabilities(&self) -> &Capabilities {
        self.context.capabilities()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Assembles a shader and checks it against the device's limits.
    ///
    /// Every template sees `dtype`, `native_rounding`, `amended` (see `spirv`), `loads_scalars`, and `subgroup_min`
    /// and `subgroup_max`, which are 0 where subgroups are not available. A matrix kernel is one with a `fragment`.
    pub fn kernel(&mut self, mut shader: Shader) -> Result<Kernel> {
        let dtype = *shader.dtype.get_or_insert(self.dtype);
        let capabilities = self.context.capabilities();
        if !shader.constants.contains_key("native_rounding") {
            shader = shader.with("native_rounding", dtype == DType::F16 && capabilities.rounds_f16_natively);
        }
        let sizes = match shader.constants.contains_key("fragment") {
            true => capabilities.matrix_lanes(),
            false => capabilities.subgroup_sizes.clone(),
        };
        let (least, most) = sizes.unwrap_or(0..=0).into_inner();
        let shader = shader
            .with("subgroup_min", least)
            .with("subgroup_max", most)
            .with("loads_scalars", capabilities.loads_scalars)
            .with("amended", capabilities.takes_spirv);
        // Before assembling too, which would take long for thousands of bindings.
        self.check_bindings(&shader, shader.pieces.values().copied().fold(0, usize::max))?;
        let program = Program::cached(&self.context, &shader)?;
        self.check_bindings(&shader, program.slots.iter().map(|slot| slot.pieces).sum())?;
        for (limit, needed, allowed, what) in [
            (Limit::WorkgroupThreads, program.threads, capabilities.workgroup_threads, "threads a workgroup"),
            (
                Limit::WorkgroupBytes,
                program.workgroup_bytes,
                capabilities.workgroup_bytes,
                "bytes of workgroup memory",
            ),
        ] {
            if needed > allowed {
                return Err(limit.exceeded(
                    needed,
                    allowed,
                    format!(
                        "the kernel `{}` needs {needed} {what}; the device allows {allowed}",
                        shader.name
                    ),
                ));
            }
        }

        let (program, fixed) = match Fixed::plan(&self.context, &shader, dtype, &program)? {
            Some((program, fixed)) => (program, Some(Arc::new(fixed))),
            None => (program, None),
        };
        self.plan.tier = self.plan.tier.max(program.tier);
        self.plan.kernels.push(KernelPlan {
            name: shader.name.into(),
            tier: program.tier,
            tile: shader.detail,
            source: Arc::clone(&program.source),
        });
        for program in [&program].into_iter().chain(fixed.as_ref().map(|fixed| &fixed.general)) {
            if !self.programs.iter().any(|known| Arc::ptr_eq(known, program)) {
                self.programs.push(Arc::clone(program));
            }
        }
        Ok(Kernel { name: shader.name, program, params: shader.params, fixed })
    }

    fn check_bindings(&self, shader: &Shader, needed: usize) -> Result<()> {
        let Capabilities { storage_bindings: allowed, binding_bytes, .. } = *self.capabilities();
        if needed <= allowed {
            return Ok(());
        }
        let widest =
            shader.pieces.iter().max_by_key(|(_, pieces)| **pieces).filter(|(_, pieces)| **pieces > 1);
        let cause = widest.map_or(String::new(), |(name, pieces)| {
            format!("tensor `{name}` spans {pieces} bindings of {binding_bytes} bytes, so ")
        });
        Err(Limit::StorageBindings.exceeded(
            needed,
            allowed,
            format!(
                "{cause}the kernel `{}` needs {needed} storage bindings or more; the device allows {allowed}",
                shader.name
            ),
        ))
    }

    /// How a tensor of this type and shape will be laid out; the error names it.
    pub fn placement(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Placement> {
        Placement::new(self.capabilities(), dtype, shape, None).map_err(|error| match error {
            // A shape that overflows is one more that this device cannot hold.
            Error::InvalidArgument(message) => Error::unsupported(message).naming(name),
            other => other.naming(name),
        })
    }

    /// The bindings that a tensor of the plan's type spans, for [`Shader::spanning`].
    pub fn pieces(&self, name: &str, shape: &[usize]) -> Result<usize> {
        Ok(self.placement(name, self.dtype, shape)?.pieces())
    }

    pub fn scratch(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Scratch> {
        let placement = self.placement(name, dtype, shape)?;
        self.plan.scratch_bytes += placement.bytes() as u64;
        let (shape, pieces) = (shape.to_vec(), placement.pieces());
        let scratch = Scratch { dtype, shape, pieces, contents: None, tensor: Arc::default() };
        self.scratch.push(scratch.clone());
        Ok(scratch)
    }

    /// A table of words in one binding. It is built and uploaded only if `tables` lacks it for this device.
    pub fn table(
        &mut self,
        tables: &Tables,
        name: &str,
        words: impl FnOnce() -> Vec<u32>,
    ) -> Result<Scratch> {
        let device = Arc::downgrade(&self.context.shared);
        let mut known = lock(&tables.0);
        known.retain(|(owner, ..)| owner.strong_count() > 0);
        let found = known.iter().position(|(owner, key, _)| owner.ptr_eq(&device) && key == name);
        let table = match found {
            Some(index) => known[index].2.clone(),
            None => {
                let words = words();
                let contents = Some(HostTensor::from_i32(&[words.len()], bytemuck::cast_slice(&words))?);
                let shape = vec![words.len()];
                let table = Scratch { dtype: DType::I32, shape, pieces: 1, contents, tensor: Arc::default() };
                known.push((device, name.into(), table.clone()));
                table
            }
        };
        if !self.scratch.iter().any(|held| Arc::ptr_eq(&held.tensor, &table.tensor)) {
            self.plan.scratch_bytes += self.placement(name, table.dtype, &table.shape)?.bytes() as u64;
            self.scratch.push(table.clone());
        }
        Ok(table)
    }

    /// Says why a faster path is missed.
    pub fn note(&mut self, note: impl Display) {
        let note = note.to_string();
        if !self.plan.notes.contains(&note) {
            self.plan.notes.push(note);
        }
    }

    /// The tuned choice for `class` if it is among `candidates`, which must all be valid; else `default`.
    ///
    /// A class names a kernel and a coarse shape. Choices are stored as they print.
    pub fn choose<T: Display>(
        &mut self,
        class: impl Display,
        default: T,
        candidates: impl IntoIterator<Item = T>,
    ) -> T {
        self.choose_by_rules(
            class,
            default,
            Reachable { family: String::new(), choices: Vec::new() },
            candidates,
        )
    }

    /// Like [`Planner::choose`], where `default` is one of several choices that `check` is to run.
    pub fn choose_by_rules<T: Display>(
        &mut self,
        class: impl Display,
        default: T,
        Reachable { family, choices }: Reachable<T>,
        candidates: impl IntoIterator<Item = T>,
    ) -> T {
        let class = format!("{class} {} {}", self.dtype, self.context.tier());
        let named = |option: T| (option.to_string(), option);
        let mut options: Vec<_> = [default].into_iter().chain(candidates).map(named).collect();
        let candidates = distinct(options.iter().map(|(name, _)| name.clone()));
        let reachable = Reachable { family, choices: distinct(choices.iter().map(T::to_string)) };
        options.extend(choices.into_iter().map(named));
        let tuned = self.context.choices.get(&class);
        let (chosen, option) =
            options.swap_remove(options.iter().position(|(name, _)| Some(name) == tuned).unwrap_or(0));
        if self.plan.decisions.iter().all(|decision| decision.class != class) {
            self.plan.decisions.push(Decision { class, chosen, candidates, reachable });
        }
        option
    }

    /// For kernels that the planned, largest call does not run. Stored choices apply to them, but `tune` and `check`
    /// leave their decisions to a case that runs them.
    pub fn for_other_calls<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.plan.decisions.len();
        let planned = plan(self);
        self.plan.decisions.truncate(known);
        planned
    }

    /// Refuses work whose loops, counted together for one thread, the driver would cut short.
    pub fn check_loops(&self, iterations: usize, what: impl Display) -> Result<()> {
        match self.capabilities().loop_budget {
            Some(budget) if iterations >= budget => Err(Limit::LoopIterations.exceeded(iterations, budget - 1, format!(
"{what} takes {iterations} loop iterations in one thread, but this driver ({}) ends loops \
                 after {budget}; Mesa 26.2 does not",
                describe_driver(self.context.adapter_info())
            ))),
            _ => Ok(()),
        }
    }

    /// What has been planned so far.
    pub fn plan(&self) -> Plan {
        self.plan.clone()
    }

    /// Allocates the scratch memory and compiles the kernels, on all cores.
    pub fn build(self) -> Result<()> {
        self.context.check_alive()?;
        for scratch in self.scratch.iter().filter(|scratch| scratch.tensor.get().is_none()) {
            let tensor = match &scratch.contents {
                Some(contents) => self.context.upload(contents)?,
                None => self.context.zeros(scratch.dtype, &scratch.shape)?,
            };
            scratch.tensor.get_or_init(|| tensor);
        }
        self.context.compile(&self.programs).into_iter().try_for_each(|time| time.map(drop))
    }
}

/// How long each kernel took that was compiled ahead.
#[derive(Default)]
pub struct CompileTimes(Mutex<HashMap<Arc<Source>, Duration>>);

impl CompileTimes {
    /// The time of the plan's kernels, except those that an earlier plan has claimed.
    pub fn claim(&self, plan: &Plan) -> Duration {
        let mut times = lock(&self.0);
        plan.kernels.iter().filter_map(|kernel| times.remove(&kernel.source)).sum()
    }
}

impl Context {
    /// Compiles the kernels of many plans at once. One that fails does so again when its operator is built.
    pub fn compile_ahead(&self, plans: &[Plan]) -> CompileTimes {
        if !self.compiles_in_parallel() {
            return CompileTimes::default();
        }
        let kernels = plans.iter().flat_map(|plan| &plan.kernels);
        let wanted: HashSet<_> = kernels.map(|kernel| Arc::as_ptr(&kernel.source)).collect();
        let mut programs: Vec<_> = lock(&self.shared.programs).values().cloned().collect();
        programs.retain(|program| wanted.contains(&Arc::as_ptr(&program.source)));
        let times = programs.iter().zip(self.compile(&programs));
        let timed = times.filter_map(|(program, time)| Some((Arc::clone(&program.source), time.ok()?)));
        CompileTimes(Mutex::new(timed.collect()))
    }

    /// Tells how long each took.
    fn compile(&self, programs: &[Arc<Program>]) -> Vec<Result<Duration>> {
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
    pub fn compiles_in_parallel(&self) -> bool {
        !matches!(self.adapter_info().backend, wgpu::Backend::Gl | wgpu::Backend::BrowserWebGpu)
    }
}
