//! Parses, checks and compiles assembled shaders, once each.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use crate::kernel::fixed::{Fixed, Number};
use crate::kernel::loops::Loops;
use crate::kernel::shader::{PARAMS_BINDING, PLACEMENTS_BINDING, Slot};
use crate::kernel::source::{Source, parse};
use crate::{Context, Error, Result, Shader, Tier, lock};

/// What a browser needs before a kernel with subgroups. naga refuses the `enable`, so it is added after parsing.
/// No compiler can see that a branch on a team is uniform within a subgroup.
const BROWSER_SUBGROUPS: &str = "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";

/// A planned kernel, for [`Call::launch`](crate::Call::launch).
#[derive(Clone)]
pub struct Kernel {
    pub(crate) name: &'static str,
    pub(crate) program: Arc<Program>,
    /// Those that were known when it was planned.
    pub(crate) params: Vec<(&'static str, Number)>,
    pub(crate) fixed: Option<Arc<Fixed>>,
}

impl Kernel {
    /// What a driver with a loop budget counts for one thread; see [`Planner::check_loops`](crate::Planner::check_loops).
    #[doc(hidden)]
    pub fn loop_iterations(&self, trips: &[usize]) -> Result<usize> {
        self.program.loops.iterations(trips).ok_or_else(|| {
            let (name, levels) = (self.name, trips.len());
            Error::Validation(format!(
                "the kernel `{name}` nests its loops deeper than the {levels} levels whose trips are given"
            ))
        })
    }
}

pub(crate) struct Program {
    pub source: Arc<Source>,
    pub slots: Vec<Slot>,
    /// The members of `params`, with their places in words.
    pub params: Vec<(String, usize)>,
    pub tier: Tier,
    pub threads: usize,
    pub workgroup_bytes: usize,
    loops: Loops,
    /// Whether it is one of the embedded kernels, which run without bounds checks.
    is_trusted: bool,
    compiled: OnceLock<Compiled>,
    /// A browser refuses a pipeline only after it has handed it out.
    refusal: Arc<OnceLock<Error>>,
}

pub(crate) struct Compiled {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// The second bind group's, if the kernel has binding arrays.
    pub array_layout: Option<wgpu::BindGroupLayout>,
}

impl Program {
    /// The context's one program for this shader and these constants.
    pub fn cached(context: &Context, shader: &Shader) -> Result<Arc<Self>> {
        let Shader { path, text, dtype, constants, pieces, arrays, .. } = shader;
        let key =
            format!("{:?}", (path, text, dtype, constants, pieces, arrays, &context.templates.replaced));
        if let Some(program) = lock(&context.shared.programs).get(&key) {
            return Ok(Arc::clone(program));
        }
        let program = Arc::new(Self::new(shader, context)?);
        Ok(Arc::clone(lock(&context.shared.programs).entry(key).or_insert(program)))
    }

    fn new(shader: &Shader, context: &Context) -> Result<Self> {
        let (mut wgsl, slots) = shader.assemble(&context.templates)?;
        let (module, _) = parse(shader.path, &wgsl)?;
        let has_type =
            |wanted: fn(&naga::TypeInner) -> bool| module.types.iter().any(|(_, ty)| wanted(&ty.inner));
        let tier = if has_type(|ty| matches!(ty, naga::TypeInner::CooperativeMatrix { .. })) {
            Tier::Matrix
        } else if Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).is_ok() {
            Tier::Portable
        } else {
            Tier::Subgroup
        };
        let capabilities = context.capabilities();
        if capabilities.compiles_in_browser && capabilities.subgroup_sizes.is_some() && tier == Tier::Subgroup
        {
            wgsl.insert_str(0, BROWSER_SUBGROUPS);
        }
        let mut params = Vec::new();
        let mut workgroup_bytes = 0;
        for (_, variable) in module.global_variables.iter() {
            let ty = &module.types[variable.ty].inner;
            match (variable.space, variable.name.as_deref(), ty) {
                (naga::AddressSpace::WorkGroup, ..) => {
                    workgroup_bytes += (ty.size(module.to_ctx()) as usize).next_multiple_of(16);
                }
                (_, Some("params"), naga::TypeInner::Struct { members, .. }) => {
                    if let Some(wide) =
                        members.iter().find(|m| module.types[m.ty].inner.size(module.to_ctx()) != 4)
                    {
                        let name = wide.name.as_deref().unwrap_or_default();
                        return Err(Error::Validation(format!(
                            "{}: `params.{name}` must be one 32-bit number",
                            shader.path
                        )));
                    }
                    let place =
                        |m: &naga::StructMember| (m.name.clone().unwrap_or_default(), m.offset as usize / 4);
                    params = members.iter().map(place).collect();
                }
                _ => {}
            }
        }
        let sizes = module.entry_points.iter().flat_map(|entry| entry.workgroup_size);
        let is_trusted = shader.text.is_none();
        let amended_to =
            shader.dtype.filter(|_| is_trusted && capabilities.takes_spirv && tier == Tier::Matrix);
        Ok(Self {
            source: Arc::new(Source { path: shader.path, wgsl, amended_to }),
            slots,
            params,
            tier,
            threads: sizes.product::<u32>() as usize,
            workgroup_bytes,
            loops: Loops::of(&module),
            is_trusted,
            compiled: OnceLock::new(),
            refusal: Arc::default(),
        })
    }

    pub fn compiled(&self) -> Result<&Compiled> {
        self.compiled.get().ok_or_else(|| {
            Error::Validation(format!("{} was launched before it was built", self.source.path))
        })
    }

    pub fn compile(&self, context: &Context) -> Result<()> {
        if self.compiled.get().is_some() {
            return self.refusal.get().cloned().map_or(Ok(()), Err);
        }
        let (path, refusal) = (self.source.path, Arc::clone(&self.refusal));
        let explain = move |error| match error {
            Error::Validation(cause) => Error::Validation(format!(
                "compiling {path}: {cause}\n`wgsparse shaders` and `KernelPlan::wgsl` give the rendered kernel"
            )),
            other => other,
        };
        let keep = move |error| match cfg!(target_family = "wasm") {
            true => refusal.get_or_init(|| explain(error)).clone(),
            false => explain(error),
        };
        let compiled =
            context.guarded_as(keep, || self.create_pipeline(context.device()).map_err(explain))?;
        if self.tier == Tier::Matrix {
            context.check_lanes(path, compiled.pipeline.get_subgroup_size())?;
        }
        self.compiled.get_or_init(|| compiled);
        Ok(())
    }

    fn create_module(&self, device: &wgpu::Device) -> Result<wgpu::ShaderModule> {
        let label = Some(self.source.path);
        if let Some(words) = self.source.amended_spirv()? {
            let entry = wgpu::PassthroughShaderEntryPoint {
                name: "main".into(),
                workgroup_size: (self.threads as u32, 1, 1),
            };
            let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                label,
                spirv: Some(words.into()),
                entry_points: vec![entry].into(),
                ..Default::default()
            };
            // SAFETY: naga validated the module, the amendments keep it valid, and the device has what
            // they need. Its accesses are in bounds as those of the trusted modules below are.
            return Ok(unsafe { device.create_shader_module_passthrough(descriptor) });
        }
        let descriptor = wgpu::ShaderModuleDescriptor {
            label,
            source: wgpu::ShaderSource::Wgsl(self.source.wgsl.as_str().into()),
        };
        if !self.is_trusted {
            return Ok(device.create_shader_module(descriptor));
        }
        // SAFETY: naga's checks cost a tenth of a product's speed. Without them the shaders stay in bounds
        // because calls validate every shape, and shaders clamp every index that they read.
        Ok(unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) })
    }

    fn create_pipeline(&self, device: &wgpu::Device) -> Result<Compiled> {
        let label = Some(self.source.path);
        let entry = |binding, ty, count| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count,
        };
        let uniform = |binding| entry(binding, wgpu::BufferBindingType::Uniform, None);
        let (mut singles, mut arrays) =
            (vec![uniform(PARAMS_BINDING), uniform(PLACEMENTS_BINDING)], Vec::new());
        for slot in &self.slots {
            let ty = wgpu::BufferBindingType::Storage { read_only: !slot.writable };
            if slot.is_array {
                arrays.push(entry(slot.first_binding, ty, NonZeroU32::new(slot.pieces as u32)));
            } else {
                singles
                    .extend((slot.first_binding..).take(slot.pieces).map(|binding| entry(binding, ty, None)));
            }
        }
        let create =
            |entries| device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
        let (layout, array_layout) = (create(&singles), (!arrays.is_empty()).then(|| create(&arrays)));
        let layouts: Vec<_> = [&layout].into_iter().chain(&array_layout).map(Some).collect();
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &layouts,
            immediate_size: 0,
        });
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &self.create_module(device)?,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: !self.is_trusted,
            },
            cache: None,
        });
        Ok(Compiled { pipeline, layout, array_layout })
    }
}
