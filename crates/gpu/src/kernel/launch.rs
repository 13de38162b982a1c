//! One dispatch being described, and the bind groups that it needs.

use std::sync::Arc;

use crate::kernel::bind_groups::Bound;
use crate::kernel::program::Program;
use crate::kernel::shader::{PARAMS_BINDING, PLACEMENTS_BINDING, Slot};
use crate::{Arguments, Call, Dispatch, Error, Kernel, Limit, Named, Number, Result, Tensor, TensorFault};

impl Call {
    /// Starts a dispatch of `groups` workgroups; with none, it is left out. More than one dimension of a grid holds
    /// are folded into a second, so the shader must number them by `workgroup_index` and stop at `workgroup_count`.
    pub fn launch<'c, 'a>(&'c mut self, kernel: &'a Kernel, groups: usize) -> Launch<'c, 'a> {
        let params = kernel.params.iter().map(|&(name, number)| (name, number.word())).collect();
        Launch { call: self, kernel, groups, grid: None, tensors: Vec::new(), params }
    }

    /// Like [`Call::launch`], for a kernel that reads its place in three dimensions, and so needs no division.
    pub fn launch_grid<'c, 'a>(&'c mut self, kernel: &'a Kernel, grid: [u32; 3]) -> Launch<'c, 'a> {
        Launch { grid: Some(grid), ..self.launch(kernel, grid.iter().map(|&side| side as usize).product()) }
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
pub struct Launch<'c, 'a> {
    call: &'c mut Call,
    kernel: &'a Kernel,
    groups: usize,
    /// Without one, the groups are folded into rows.
    grid: Option<[u32; 3]>,
    tensors: Vec<(&'a str, &'a Tensor)>,
    params: Vec<(&'static str, Option<u32>)>,
}

impl<'a> Launch<'_, 'a> {
    /// Binds each of a call's tensors to the shader's tensor of the same name.
    pub fn bind_all<'t: 'a>(mut self, tensors: &impl Arguments<'t>) -> Self {
        self.tensors
            .extend(tensors.add_to(Named::new()).tensors().map(|(name, tensor)| (name, tensor.storage())));
        self
    }

    /// Binds a tensor to the one that the shader declares as `name`.
    pub fn bind(mut self, name: &'static str, tensor: &'a Tensor) -> Self {
        self.tensors.push((name, tensor));
        self
    }

    /// Like [`bind`](Self::bind), if there is a tensor.
    pub fn bind_optional(mut self, name: &'static str, tensor: Option<&'a Tensor>) -> Self {
        self.tensors.extend(tensor.map(|tensor| (name, tensor)));
        self
    }

    /// Sets a member of the shader's `params`.
    pub fn param(mut self, name: &'static str, value: impl Word) -> Self {
        self.params.push((name, value.word()));
        self
    }

    /// Adds the dispatch to its call. It fails if the shader declares something that was not given.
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
            self.call.held.push(Arc::clone(&tensor.allocation) as _);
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
                let (with, kernel) = (self.name_of(read, other), self.kernel.name);
                let problem = format!(
                    "shares a buffer with `{with}`, which the kernel `{kernel}` reads; give it a buffer of its own"
                );
                return Err(
                    TensorFault::Aliased { with: with.into() }.described(self.name_of(written, one), problem)
                );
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
                let (with, kernel) = (name(other)?, self.kernel.name);
                let problem = format!(
                    "shares a binding with `{with}`, which the kernel `{kernel}` writes too; WebGPU forbids that"
                );
                return Err(TensorFault::Aliased { with }.described(&name(slot)?, problem));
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
    /// Then come its rows, or the exponent that bounds quantized weights.
    fn placement_words(&self, slot: &Slot, tensor: &Tensor) -> Result<[u32; 4]> {
        if tensor.pieces.len() > slot.pieces {
            return Err(Limit::StorageBindings.exceeded(
                tensor.pieces.len(),
                slot.pieces,
                format!(
                    "tensor `{}` spans {} bindings of at most {} bytes, but the kernel `{}` takes {}",
                    self.name_of(slot, tensor),
                    tensor.pieces.len(),
                    self.call.context.capabilities().binding_bytes,
                    self.kernel.name,
                    slot.pieces
                ),
            ));
        }
        let pitch = tensor.row_pitch() / slot.unit;
        // Only in a single piece may the bytes before the rows push an address past those of a piece.
        let before = if tensor.pieces.len() == 1 { tensor.first_byte / slot.unit } else { 0 };
        let span = before + tensor.piece_rows() * pitch;
        if (span * slot.pieces).word().is_none() {
            return Err(self.too_large(&format!("the addresses of `{}`", slot.name)));
        }
        let first = tensor.first_byte / slot.unit + tensor.first_row * pitch;
        let last = tensor.weight_exponent.map_or(tensor.rows() as u32, i32::cast_unsigned);
        Ok([first as u32, pitch as u32, span as u32, last])
    }
}

/// Folds a count of workgroups into rows of at most `widest`, with few to spare.
pub(crate) fn fold_grid(groups: usize, widest: usize) -> Option<[u32; 2]> {
    let height = groups.div_ceil(widest);
    let width = groups.div_ceil(height);
    (height <= widest && width * height <= u32::MAX as usize).then_some([width as u32, height as u32])
}

#[cfg(test)]
mod tests {
    use super::fold_grid;

    #[test]
    fn grids_fold_past_the_limit() {
        assert_eq!(fold_grid(65_535, 65_535), Some([65_535, 1]));
        assert_eq!(fold_grid(65_537, 65_535), Some([32_769, 2]));
        assert_eq!(fold_grid(1 << 33, 65_535), None);
    }
}
