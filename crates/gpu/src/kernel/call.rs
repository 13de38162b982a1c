//! One call of an operator: its checked tensors, and the dispatches that it records.

use std::sync::{Arc, OnceLock};

use crate::host::shape::Shaped;
use crate::kernel::bind_groups::Bound;
use crate::kernel::program::Program;
use crate::kernel::shader::{PARAMS_BINDING, PLACEMENTS_BINDING, Slot};
use crate::tensor::Allocation;
use crate::{Context, DType, Error, Kernel, Number, Result, Tensor, TensorSpec};

/// Everything is validated while a call is put together, so a failed one records nothing.
pub struct Call {
    context: Context,
    arguments: Vec<Argument>,
    pub(crate) dispatches: Vec<Dispatch>,
    /// Of every tensor that the dispatches bind.
    pub(crate) held: Vec<Arc<Allocation>>,
    /// Whether the device was alive when the call first had to create something.
    alive: OnceLock<Result<()>>,
    /// What the dispatches write, scratch included.
    written: Vec<Tensor>,
    /// The runs of an operator that it holds, by which a benchmark divides its time.
    pub runs: usize,
}

struct Argument {
    name: &'static str,
    tensor: Tensor,
    written: bool,
}

pub(crate) struct Dispatch {
    pub name: &'static str,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    arrays: Option<wgpu::BindGroup>,
    grid: [u32; 3],
}

impl Dispatch {
    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        if let Some(arrays) = &self.arrays {
            pass.set_bind_group(1, arrays, &[]);
        }
        pass.dispatch_workgroups(self.grid[0], self.grid[1], self.grid[2]);
    }
}

pub(crate) fn begin_pass(encoder: &mut wgpu::CommandEncoder) -> wgpu::ComputePass<'_> {
    encoder
        .begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("wgsparse"), timestamp_writes: None })
}

impl Call {
    pub fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            arguments: Vec::new(),
            dispatches: Vec::new(),
            written: Vec::new(),
            held: Vec::new(),
            alive: OnceLock::new(),
            runs: 1,
        }
    }

    /// Checks a tensor against its description.
    pub fn argument(&mut self, spec: &TensorSpec, tensor: &Tensor) -> Result<()> {
        tensor.require_spec(spec)?;
        self.admit(Argument { name: spec.name, tensor: tensor.clone(), written: spec.is_output })
    }

    fn admit(&mut self, new: Argument) -> Result<()> {
        for old in &self.arguments {
            if old.written != new.written && old.tensor.shares_buffer(&new.tensor) {
                let problem = format!(
                    "shares a buffer with `{}`; an output needs a buffer that holds no input",
                    old.name
                );
                return Err(Error::tensor(new.name, problem));
            }
            if old.written && new.written && old.tensor.overlaps(&new.tensor) {
                return Err(Error::tensor(new.name, format!("overlaps the output `{}`", old.name)));
            }
        }
        self.arguments.push(new);
        Ok(())
    }

    /// Starts a dispatch of `groups` workgroups; with none, it is left out.
    pub fn launch<'a>(&'a mut self, kernel: &'a Kernel, groups: usize) -> Launch<'a> {
        let params = kernel.params.iter().map(|&(name, number)| (name, number.word())).collect();
        Launch { call: self, kernel, groups, grid: None, tensors: Vec::new(), params }
    }

    /// Like [`Call::launch`], for a kernel that reads its place in three dimensions, and so needs no division.
    pub fn launch_grid<'a>(&'a mut self, kernel: &'a Kernel, grid: [u32; 3]) -> Launch<'a> {
        Launch { grid: Some(grid), ..self.launch(kernel, grid.iter().map(|&side| side as usize).product()) }
    }

    /// Appends the dispatches of a call that follows this one.
    pub fn then(mut self, next: Call) -> Self {
        self.dispatches.extend(next.dispatches);
        self.held.extend(next.held);
        self.written.extend(next.written);
        self
    }

    /// Appends another run of the same operator.
    pub fn and_again(self, next: Call) -> Self {
        Self { runs: self.runs + next.runs, ..self.then(next) }
    }

    /// Records every dispatch in one compute pass.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.context.check_reported_loss()?;
        self.encode(&mut begin_pass(encoder));
        Ok(())
    }

    pub fn encode(&self, pass: &mut wgpu::ComputePass) {
        (0..self.dispatches.len()).for_each(|index| self.encode_one(pass, index));
    }

    pub fn encode_one(&self, pass: &mut wgpu::ComputePass, index: usize) {
        self.dispatches[index].encode(pass);
    }

    pub fn written_floats(&self) -> impl Iterator<Item = &Tensor> {
        self.written.iter().filter(|tensor| tensor.dtype() != DType::I32)
    }

    /// The kernel of each dispatch.
    pub fn kernel_names(&self) -> Vec<&'static str> {
        self.dispatches.iter().map(|dispatch| dispatch.name).collect()
    }
}

/// A value for a member of a shader's `params`.
pub trait Word {
    /// Its 32 bits, if it has no more.
    fn word(self) -> Option<u32>;
}

impl Word for usize {
    fn word(self) -> Option<u32> {
        self.try_into().ok()
    }
}

impl Word for u32 {
    fn word(self) -> Option<u32> {
        Some(self)
    }
}

impl Word for f32 {
    fn word(self) -> Option<u32> {
        Some(self.to_bits())
    }
}

impl Word for Number {
    fn word(self) -> Option<u32> {
        match self {
            Self::Count(count) => count.word(),
            Self::Float(value) => value.word(),
        }
    }
}

impl Word for bool {
    fn word(self) -> Option<u32> {
        Some(self.into())
    }
}

/// A dispatch being described. Tensors and parameters are matched to the shader's by name;
/// those that this variant of the shader does not declare are ignored, and of two with one name the later counts.
#[must_use = "a launch does nothing until it is added"]
pub struct Launch<'a> {
    call: &'a mut Call,
    kernel: &'a Kernel,
    groups: usize,
    /// Without one, the groups are folded into rows.
    grid: Option<[u32; 3]>,
    tensors: Vec<(&'static str, &'a Tensor)>,
    params: Vec<(&'static str, Option<u32>)>,
}

impl<'a> Launch<'a> {
    pub fn bind(mut self, name: &'static str, tensor: &'a Tensor) -> Self {
        self.tensors.push((name, tensor));
        self
    }

    pub fn bind_optional(mut self, name: &'static str, tensor: Option<&'a Tensor>) -> Self {
        self.tensors.extend(tensor.map(|tensor| (name, tensor)));
        self
    }

    pub fn param(mut self, name: &'static str, value: impl Word) -> Self {
        self.params.push((name, value.word()));
        self
    }

    pub fn add(self) -> Result<()> {
        if self.groups == 0 {
            return Ok(());
        }
        let context = &self.call.context;
        let program = self.program();
        let compiled = program.compiled()?;
        let folded = || fold_grid(self.groups, context.capabilities().grid_width).map(|[x, y]| [x, y, 1]);
        let grid = self
            .grid
            .or_else(folded)
            .ok_or_else(|| self.too_large(&format!("{} workgroups", self.groups)))?;

        let params = self.param_words(program)?;
        // The grid, and then the `hidden_zero` of `prelude.wgsl`.
        let mut placements = vec![grid[0], self.groups as u32, 0, 0];
        let (mut storage, mut in_arrays, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        for slot in &program.slots {
            let tensor = self.find(&self.tensors, &slot.name)?;
            placements.extend(self.placement_words(slot, tensor)?);
            // Bindings that a shorter tensor leaves over are never touched. They repeat its last piece if they may.
            let piece = |place: usize| match tensor.pieces.get(place) {
                Some(piece) => Ok(piece.clone()),
                None if slot.writable => context.spare_piece(slot.first_binding as usize + place),
                None => Ok(tensor.pieces[tensor.pieces.len() - 1].clone()),
            };
            let pieces = (0..slot.pieces).map(piece).collect::<Result<Vec<_>>>()?.into_iter();
            if slot.is_array {
                in_arrays.extend(pieces.map(|piece| (slot.first_binding, piece)));
            } else {
                storage.extend((slot.first_binding..).zip(pieces));
            }
            leases.push(&tensor.allocation.lease);
            self.call.held.push(Arc::clone(&tensor.allocation));
            self.call.written.extend(slot.writable.then(|| tensor.clone()));
        }
        let bound = Bound { layout: compiled.layout.clone(), params, placements, storage };
        let kept = &context.shared.bind_groups;
        let bindings = kept.get_or_create(bound, &leases, |bound| self.create_bind_group(bound))?;
        let arrays = compiled.array_layout.clone().map(|layout| {
            let bound = Bound { layout, params: Vec::new(), placements: Vec::new(), storage: in_arrays };
            kept.get_or_create(bound, &leases, |bound| self.create_array_group(bound))
        });
        self.call.dispatches.push(Dispatch {
            name: self.kernel.name,
            pipeline: compiled.pipeline.clone(),
            bindings,
            arrays: arrays.transpose()?,
            grid,
        });
        Ok(())
    }

    /// The kernel's own, unless that has fixed sizes which these tensors or a folded grid do not have.
    fn program(&self) -> &'a Program {
        let Kernel { program, fixed: Some(fixed), .. } = self.kernel else { return &self.kernel.program };
        let is_folded = self.grid.is_none() && self.groups > self.call.context.capabilities().grid_width;
        let is_admitted = self.tensors.iter().all(|(name, tensor)| fixed.admits(name, tensor));
        if is_admitted && !is_folded { program } else { &fixed.general }
    }

    fn create_bind_group(&self, bound: &Bound) -> Result<wgpu::BindGroup> {
        self.check_buffer_uses()?;
        self.check_aliased_writes(bound)?;
        let context = &self.call.context;
        context.guarded(|| {
            let uniforms = [
                (PARAMS_BINDING, context.uniform(&bound.params)?),
                (PLACEMENTS_BINDING, context.uniform(&bound.placements)?),
            ];
            let uniforms =
                uniforms.iter().map(|(binding, buffer)| (*binding, buffer.as_entire_buffer_binding()));
            let storage = bound.storage.iter().map(|(binding, piece)| (*binding, piece.binding()));
            let entries = uniforms.chain(storage).map(|(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(buffer),
            });
            self.group_of(bound, entries)
        })
    }

    /// wgpu refuses a dispatch that binds one buffer both read-only and writable, but only when the encoder is finished.
    fn check_buffer_uses(&self) -> Result<()> {
        let (written, read): (Vec<_>, Vec<_>) =
            self.kernel.program.slots.iter().partition(|slot| slot.writable);
        for (written, read) in
            written.iter().flat_map(|&written| read.iter().map(move |&read| (written, read)))
        {
            let [one, other] = [written, read].map(|slot| self.find(&self.tensors, &slot.name));
            let (one, other) = (one?, other?);
            if one.shares_buffer(other) {
                let problem = format!(
                    "shares a buffer with `{}`, which the kernel `{}` reads; give it a buffer of its own",
                    self.name_of(read, other),
                    self.kernel.name
                );
                return Err(Error::tensor(self.name_of(written, one), problem));
            }
        }
        Ok(())
    }

    fn check_aliased_writes(&self, bound: &Bound) -> Result<()> {
        if !self.call.context.capabilities().forbids_aliased_writes {
            return Ok(());
        }
        let slots = self.kernel.program.slots.iter().filter(|slot| !slot.is_array);
        let slots = slots.flat_map(|slot| std::iter::repeat_n(slot, slot.pieces));
        let written: Vec<_> = slots.zip(&bound.storage).filter(|(slot, _)| slot.writable).collect();
        for (place, (slot, (_, piece))) in written.iter().enumerate() {
            if let Some((other, _)) = written[..place].iter().find(|(_, (_, other))| piece.overlaps(other)) {
                let name = |slot: &Slot| {
                    self.find(&self.tensors, &slot.name).map(|found| self.name_of(slot, found).to_owned())
                };
                let problem = format!(
                    "shares a binding with `{}`, which the kernel `{}` writes too; WebGPU forbids that",
                    name(other)?,
                    self.kernel.name
                );
                return Err(Error::tensor(&name(slot)?, problem));
            }
        }
        Ok(())
    }

    /// The caller knows a tensor by its name in the operator, not in the shader.
    fn name_of<'s>(&self, slot: &'s Slot, tensor: &Tensor) -> &'s str {
        let mut arguments = self.call.arguments.iter();
        let argument = arguments.find(|known| known.tensor.overlaps(tensor));
        argument.map_or(&slot.name, |argument| argument.name)
    }

    fn create_array_group(&self, bound: &Bound) -> Result<wgpu::BindGroup> {
        let tensors = bound.storage.chunk_by(|(one, _), (other, _)| one == other);
        let arrays: Vec<(u32, Vec<_>)> = tensors
            .map(|pieces| (pieces[0].0, pieces.iter().map(|(_, piece)| piece.binding()).collect()))
            .collect();
        let entries = arrays.iter().map(|(binding, buffers)| wgpu::BindGroupEntry {
            binding: *binding,
            resource: wgpu::BindingResource::BufferArray(buffers),
        });
        self.call.context.guarded(|| self.group_of(bound, entries))
    }

    fn group_of<'b>(
        &self,
        bound: &Bound,
        entries: impl Iterator<Item = wgpu::BindGroupEntry<'b>>,
    ) -> Result<wgpu::BindGroup> {
        let Call { context, alive, .. } = &*self.call;
        alive.get_or_init(|| context.check_alive()).clone()?;
        Ok(context.device().create_bind_group(&wgpu::BindGroupDescriptor {
            label: Some(self.kernel.name),
            layout: &bound.layout,
            entries: &entries.collect::<Vec<_>>(),
        }))
    }

    fn find<T: Copy>(&self, given: &[(&str, T)], name: &str) -> Result<T> {
        let found = given.iter().rfind(|(known, _)| *known == name).map(|(_, value)| *value);
        found.ok_or_else(|| {
            Error::Validation(format!("{} was launched without `{name}`", self.kernel.program.source.path))
        })
    }

    fn too_large(&self, what: &str) -> Error {
        Error::unsupported(format!("the kernel `{}` cannot count {what} in 32 bits", self.kernel.name))
    }

    fn param_words(&self, program: &Program) -> Result<Vec<u32>> {
        let members = &program.params;
        let length = members.last().map_or(1, |(_, place)| place + 1);
        let mut words = vec![0; length.next_multiple_of(4)];
        for (name, place) in members {
            words[*place] =
                self.find(&self.params, name)?.ok_or_else(|| self.too_large(&format!("`{name}`")))?;
        }
        Ok(words)
    }

    /// The tensor's first address, row pitch and piece length, in the units the shader addresses it in.
    fn placement_words(&self, slot: &Slot, tensor: &Tensor) -> Result<[u32; 4]> {
        if tensor.pieces.len() > slot.pieces {
            return Err(Error::unsupported(format!(
                "tensor `{}` spans {} bindings of at most {} bytes, but the kernel `{}` takes {}",
                self.name_of(slot, tensor),
                tensor.pieces.len(),
                self.call.context.capabilities().binding_bytes,
                self.kernel.name,
                slot.pieces
            )));
        }
        let pitch = tensor.row_pitch() / slot.unit;
        let span = tensor.piece_rows() * pitch;
        if (span * slot.pieces).word().is_none() {
            return Err(self.too_large(&format!("the addresses of `{}`", slot.name)));
        }
        Ok([tensor.first_row * pitch, pitch, span, tensor.rows()].map(|word| word as u32))
    }
}

/// Folds a count of workgroups into rows of at most `widest`, with few to spare.
pub(crate) fn fold_grid(groups: usize, widest: usize) -> Option<[u32; 2]> {
    let height = groups.div_ceil(widest);
    let width = groups.div_ceil(height);
    (height <= widest && width * height <= u32::MAX as usize).then_some([width as u32, height as u32])
}
