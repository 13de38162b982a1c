//! Collects an operator's kernels and scratch memory, so they can be inspected before they exist.

use serde::Serialize;
use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::device::context::Shared;
use crate::kernel::fixed::Fixed;
use crate::kernel::program::Program;
use crate::{
    Capabilities, Context, DType, Decision, Error, HostTensor, Kernel, KernelPlan, Limit, Placement, Plan,
    Reachable, Result, Shader, Tensor, TensorSpec, Tier, describe_driver, distinct, lock,
};

/// A tensor that the operator owns. It dereferences to that [`Tensor`], which exists only once planning is over.
#[derive(Clone)]
pub struct Scratch {
    dtype: DType,
    shape: Vec<usize>,
    pieces: usize,
    /// What it holds for good, if no kernel writes it.
    contents: Option<HostTensor>,
    tensor: Arc<OnceLock<Tensor>>,
}

/// Index tables by device and name, for the operators that share a sparsity pattern.
#[derive(Default)]
pub struct Tables(Mutex<Vec<(Weak<Shared>, String, Scratch)>>);

impl Scratch {
    pub(crate) fn is_constant(&self) -> bool {
        self.contents.is_some()
    }

    /// The bindings that it spans, for [`Shader::spanning`].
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

/// The constants that every kernel has besides its own.
#[derive(Serialize)]
struct DeviceConstants {
    is_f32: bool,
    is_f16: bool,
    is_bf16: bool,
    /// Whether `pack2x16float` rounds to nearest even.
    native_rounding: bool,
    /// Both are zero where subgroups are not available.
    subgroup_min: usize,
    subgroup_max: usize,
    /// Whether the kernel's own constants have an `mma_size`.
    uses_matrices: bool,
    /// Whether fragments are loaded from arrays of scalars.
    loads_scalars: bool,
    /// Whether a matrix kernel's SPIR-V is amended; see `spirv`.
    amended: bool,
    /// Set only where a browser compiles the kernel, so that no native kernel's text has it.
    in_browser: Option<bool>,
}

/// Collects an operator's kernels and scratch memory, so that they can be inspected before they exist.
pub struct Planner {
    context: Context,
    dtype: DType,
    programs: Vec<Arc<Program>>,
    scratch: Vec<Scratch>,
    plan: Plan,
}

impl Planner {
    #[doc(hidden)]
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

    #[doc(hidden)]
    pub fn capabilities(&self) -> &Capabilities {
        self.context.capabilities()
    }

    /// The operator's float type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Assembles a shader and checks it against the device's limits.
    pub fn kernel(&mut self, mut shader: Shader) -> Result<Kernel> {
        let dtype = *shader.dtype.get_or_insert(self.dtype);
        let capabilities = self.context.capabilities();
        let uses_matrices = shader.constants.get("MMA_SIZE").is_some();
        let sizes =
            if uses_matrices { capabilities.matrix_lanes() } else { capabilities.subgroup_sizes.clone() };
        let (subgroup_min, subgroup_max) = sizes.unwrap_or(0..=0).into_inner();
        shader.constants.add(DeviceConstants {
            is_f32: dtype == DType::F32,
            is_f16: dtype == DType::F16,
            is_bf16: dtype == DType::Bf16,
            native_rounding: dtype == DType::F16 && capabilities.rounds_f16_natively,
            subgroup_min,
            subgroup_max,
            uses_matrices,
            loads_scalars: capabilities.loads_scalars,
            amended: capabilities.takes_spirv && shader.text.is_none(),
            in_browser: capabilities.compiles_in_browser.then_some(true),
        });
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
                let name = shader.name;
                let message =
                    format!("the kernel `{name}` needs {needed} {what}; the device allows {allowed}");
                return Err(limit.exceeded(needed, allowed, message));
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
        let message = format!(
            "{cause}the kernel `{}` needs {needed} storage bindings or more; the device allows {allowed}",
            shader.name
        );
        Err(Limit::StorageBindings.exceeded(needed, allowed, message))
    }

    /// How a tensor of this type and shape will be laid out; the error names it.
    #[doc(hidden)]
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

    /// Lets each tensor of `specs`, which describe the largest call, span as many bindings as it then needs.
    pub fn spanning(&self, shader: Shader, specs: &[TensorSpec]) -> Result<Shader> {
        specs.iter().try_fold(shader, |shader, spec| {
            let (dtype, shape) = spec.format.storage(spec.dtype, &spec.shape);
            Ok(shader.spanning(spec.name, self.placement(spec.name, dtype, &shape)?.pieces()))
        })
    }

    /// A tensor for what one kernel leaves to the next. `name` is for errors.
    pub fn scratch(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Scratch> {
        self.own(name, dtype, shape, None)
    }

    /// A tensor that kernels only read. It is uploaded when the operator is built.
    pub fn constant(&mut self, name: &str, contents: HostTensor) -> Result<Scratch> {
        self.own(name, contents.dtype(), contents.shape(), Some(contents.clone()))
    }

    fn own(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        contents: Option<HostTensor>,
    ) -> Result<Scratch> {
        let placement = self.placement(name, dtype, shape)?;
        self.plan.scratch_bytes += placement.bytes() as u64;
        let (shape, pieces) = (shape.to_vec(), placement.pieces());
        let scratch = Scratch { dtype, shape, pieces, contents, tensor: Arc::default() };
        self.scratch.push(scratch.clone());
        Ok(scratch)
    }

    /// A table of words in one binding. It is built and uploaded only if `tables` lacks it for this device.
    #[doc(hidden)]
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
    #[doc(hidden)]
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
    #[doc(hidden)]
    pub fn for_other_calls<T>(&mut self, plan: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.plan.decisions.len();
        let planned = plan(self);
        self.plan.decisions.truncate(known);
        planned
    }

    /// Plans kernels of another float type than the operator's.
    #[doc(hidden)]
    pub fn in_dtype<T>(&mut self, dtype: DType, plan: impl FnOnce(&mut Self) -> T) -> T {
        let own = std::mem::replace(&mut self.dtype, dtype);
        let planned = plan(self);
        self.dtype = own;
        planned
    }

    /// Refuses work whose loops the driver would cut short. The loops are found in the kernel itself.
    ///
    /// `trips` has an entry for each level of nesting, the outermost first: the most trips that one thread makes, over
    /// all entries, in any one loop of that level. A loop that counts up to a constant needs none, and is no level.
    pub fn check_loops(&self, kernel: &Kernel, trips: &[usize], what: impl Display) -> Result<()> {
        let Some(budget) = self.capabilities().loop_budget else { return Ok(()) };
        let iterations = kernel.loop_iterations(trips)?;
        if iterations < budget {
            return Ok(());
        }
        let message = format!(
            "{what} takes {iterations} loop iterations in one thread, but this driver ({}) ends loops \
             after {budget}; Mesa 26.2 does not",
            describe_driver(self.context.adapter_info())
        );
        Err(Limit::LoopIterations.exceeded(iterations, budget - 1, message))
    }

    /// What has been planned so far.
    pub fn plan(&self) -> Plan {
        self.plan.clone()
    }

    /// Allocates the scratch memory, which it gives, and compiles the kernels on all cores.
    #[doc(hidden)]
    pub fn build(self) -> Result<Vec<Scratch>> {
        self.context.check_alive()?;
        for scratch in self.scratch.iter().filter(|scratch| scratch.tensor.get().is_none()) {
            let tensor = match &scratch.contents {
                Some(contents) => self.context.upload(contents)?,
                None => self.context.zeros(scratch.dtype, &scratch.shape)?,
            };
            scratch.tensor.get_or_init(|| tensor);
        }
        self.context.compile_programs(&self.programs).into_iter().try_for_each(|time| time.map(drop))?;
        Ok(self.scratch)
    }
}
