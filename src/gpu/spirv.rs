//! Compiles a matrix kernel to SPIR-V, and amends it with what WGSL and naga cannot say.
//!
//! - The kernel declares its operand fragments as f32, and here they become f16 or bfloat16. naga has no
//!   bfloat16, and would not let operands and results share one array.
//! - Loops are marked not to be unrolled. NVIDIA's compiler would repeat the main loop eight times.
//! - What `spirv-val` rejects in naga's output is corrected.

use naga::back::spv;
use spirv::{Capability, CooperativeMatrixUse, Decoration, LoopControl, Op, StorageClass};
use std::collections::HashSet;

use crate::{DType, Error, Result};

const HEADER_WORDS: usize = 5;
const ID_BOUND_WORD: usize = 3;
const BF16_EXTENSION: &[u8; 20] = b"SPV_KHR_bfloat16\0\0\0\0";

pub(super) fn compile(
    module: &naga::Module,
    info: &naga::valid::ModuleInfo,
    dtype: DType,
) -> Result<Vec<u32>> {
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        force_loop_bounding: false,
        emit_int_div_checks: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let words = spv::write_vec(module, info, &options, None)
        .map_err(|error| Error::Validation(format!("writing SPIR-V: {error}")))?;
    Ok(amend(&words, dtype))
}

/// Each instruction's opcode and operands.
fn instructions(module: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let instruction = rest.split_off(..(*rest.first()? >> 16) as usize)?;
        Some((Op::from_u32(instruction[0] & 0xffff), &instruction[1..]))
    })
}

fn amend(module: &[u32], dtype: DType) -> Vec<u32> {
    let laid_out = buffer_types(module);
    let is_layout = |decoration| {
        use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
        matches!(Decoration::from_u32(decoration), Some(ArrayStride | ColMajor | MatrixStride | Offset))
    };
    let is_operand = |role: u32| {
        let accumulator = CooperativeMatrixUse::MatrixAccumulatorKHR as u32;
        !instructions(module)
            .any(|(op, operands)| op == Some(Op::Constant) && operands[1..] == [role, accumulator])
    };
    let mut out = module[..HEADER_WORDS].to_vec();
    let element = out[ID_BOUND_WORD];
    out[ID_BOUND_WORD] += 1;
    let mut emit = |op: Op, operands: &[u32]| {
        out.push(((operands.len() as u32 + 1) << 16) | op as u32);
        out.extend(operands);
    };

    let (capabilities, mut extension, encoding) = match dtype {
        DType::Bf16 => (
            &[Capability::BFloat16TypeKHR, Capability::BFloat16CooperativeMatrixKHR][..],
            Some(BF16_EXTENSION),
            &[spirv::FPEncoding::BFloat16KHR as u32][..],
        ),
        _ => (&[Capability::Float16][..], None, &[][..]),
    };
    // naga omits this one, which atomics need; wgpu enables its feature along with matrices.
    emit(Op::Capability, &[Capability::VulkanMemoryModelDeviceScope as u32]);
    capabilities.iter().for_each(|&capability| emit(Op::Capability, &[capability as u32]));
    for (op, operands) in instructions(module) {
        let op = op.expect("naga writes the opcodes of the same `spirv` crate");
        if let Some(name) = extension.take_if(|_| op != Op::Capability) {
            emit(Op::Extension, &bytemuck::pod_collect_to_vec(name));
        }
        match (op, operands) {
            (Op::TypeFloat, &[_, 32]) => {
                emit(op, operands);
                emit(op, &[&[element, 16], encoding].concat());
            }
            (Op::TypeCooperativeMatrixKHR, &[id, _, scope, rows, cols, role]) if is_operand(role) => {
                emit(op, &[id, element, scope, rows, cols, role])
            }
            (Op::LoopMerge, &[merge, next, _]) => emit(op, &[merge, next, LoopControl::DONT_UNROLL.bits()]),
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
