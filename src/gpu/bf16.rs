//! Turns a shader written for `f16` into SPIR-V for bfloat16, which WGSL and naga lack.
//!
//! Such a shader uses `f16` only to stage bits, in matrix fragments, and to round from `f32`.

use naga::back::spv;
use spirv::{Capability, Decoration, Op, StorageClass};
use std::collections::HashSet;

use crate::{Error, Result};

const HEADER_WORDS: usize = 5;
const EXTENSION: &[u8; 20] = b"SPV_KHR_bfloat16\0\0\0\0";

pub(super) fn compile(module: &naga::Module, info: &naga::valid::ModuleInfo) -> Result<Vec<u32>> {
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        force_loop_bounding: false,
        emit_int_div_checks: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let words = spv::write_vec(module, info, &options, None)
        .map_err(|error| Error::Validation(format!("SPIR-V for bf16: {error}")))?;
    Ok(retype(&words))
}

/// Each instruction's opcode and operands.
fn instructions(module: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let instruction = rest.split_off(..(*rest.first()? >> 16) as usize)?;
        Some((Op::from_u32(instruction[0] & 0xffff), &instruction[1..]))
    })
}

fn retype(module: &[u32]) -> Vec<u32> {
    let laid_out = buffer_types(module);
    let mut out = module[..HEADER_WORDS].to_vec();
    let mut emit = |op: Op, operands: &[u32]| {
        out.push(((operands.len() as u32 + 1) << 16) | op as u32);
        out.extend(operands);
    };
    let is_layout = |decoration| {
        use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
        matches!(Decoration::from_u32(decoration), Some(ArrayStride | ColMajor | MatrixStride | Offset))
    };
    emit(Op::Capability, &[Capability::BFloat16TypeKHR as u32]);
    if instructions(module).any(|(op, _)| op == Some(Op::TypeCooperativeMatrixKHR)) {
        emit(Op::Capability, &[Capability::BFloat16CooperativeMatrixKHR as u32]);
    }
    let mut extension_declared = false;
    for (op, operands) in instructions(module) {
        let op = op.expect("naga writes the opcodes of the same `spirv` crate");
        if op != Op::Capability && !extension_declared {
            emit(Op::Extension, &bytemuck::pod_collect_to_vec(EXTENSION));
            extension_declared = true;
        }
        match (op, operands) {
            (Op::TypeFloat, &[id, 16]) => emit(op, &[id, 16, spirv::FPEncoding::BFloat16KHR as u32]),
            // naga lays out every type; Vulkan allows that only on those in buffers.
            (Op::Decorate, &[id, decoration, ..]) | (Op::MemberDecorate, &[id, _, decoration, ..])
                if is_layout(decoration) && !laid_out.contains(&id) => {}
            _ => emit(op, operands),
        }
    }
    out
}

/// The types that uniform and storage buffers are made of.
fn buffer_types(module: &[u32]) -> HashSet<u32> {
    let in_buffer = |class| {
        matches!(StorageClass::from_u32(class), Some(StorageClass::Uniform | StorageClass::StorageBuffer))
    };
    let mut types = HashSet::new();
    // A type is declared after its parts, so one backward pass reaches them all.
    for (op, operands) in instructions(module).collect::<Vec<_>>().into_iter().rev() {
        match (op, operands) {
            (Some(Op::TypePointer), &[_, class, pointee]) if in_buffer(class) => types.extend([pointee]),
            (Some(Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray), [id, parts @ ..])
                if types.contains(id) =>
            {
                types.extend(parts)
            }
            _ => {}
        }
    }
    types
}
