//! Compiles a matrix kernel to SPIR-V, and amends it with what WGSL and naga cannot say.
//!
//! - The kernel declares its operand fragments as f32, and here they become f16 or bfloat16. naga has no
//!   bfloat16, and would not let operands and results share one array.
//! - The functions that reach a fragment's elements get their bodies.
//! - Indices of binding arrays, which naga cannot see to be uniform, lose the mark that they are not.
//! - Loops are marked not to be unrolled. NVIDIA's compiler would repeat the main loop eight times.
//! - What `spirv-val` rejects in naga's output is corrected.

mod elements;

use naga::back::spv;
use spirv::{Capability, CooperativeMatrixUse, Decoration, LoopControl, Op, StorageClass};
use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use crate::{DType, Error, Result};
use elements::{Access, Types};

const HEADER_WORDS: usize = 5;
const ID_BOUND_WORD: usize = 3;
const BF16_EXTENSION: &[u8; 20] = b"SPV_KHR_bfloat16\0\0\0\0";

pub(crate) fn compile(
    module: &naga::Module,
    info: &naga::valid::ModuleInfo,
    dtype: DType,
) -> Result<Vec<u32>> {
    let options = spv::Options {
        lang_version: (1, 6),
        // Keeps the names, by which functions are found.
        flags: spv::WriterFlags::DEBUG,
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

/// A module being written.
struct Writer(Vec<u32>);

impl Writer {
    fn new_id(&mut self) -> u32 {
        self.0[ID_BOUND_WORD] += 1;
        self.0[ID_BOUND_WORD] - 1
    }

    fn emit(&mut self, op: Op, operands: &[u32]) {
        self.0.push(((operands.len() as u32 + 1) << 16) | op as u32);
        self.0.extend(operands);
    }

    /// Emits an instruction that has a result, and gives its id.
    fn value(&mut self, op: Op, result_type: u32, operands: &[u32]) -> u32 {
        let id = self.new_id();
        self.emit(op, &[&[result_type, id], operands].concat());
        id
    }
}

fn amend(module: &[u32], dtype: DType) -> Vec<u32> {
    let (laid_out, accessors) = (buffer_types(module), element_functions(module));
    let is_layout = |decoration| {
        use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
        matches!(Decoration::from_u32(decoration), Some(ArrayStride | ColMajor | MatrixStride | Offset))
    };
    let is_operand = |role: u32| {
        let accumulator = CooperativeMatrixUse::MatrixAccumulatorKHR as u32;
        !instructions(module)
            .any(|(op, operands)| op == Some(Op::Constant) && operands[1..] == [role, accumulator])
    };
    let mut out = Writer(module[..HEADER_WORDS].to_vec());
    let mut types = Types { word: 0, float: 0, element: out.new_id(), element_pair: out.new_id() };
    // No type may be declared twice. So if the kernel has f16 or its pairs itself, those move up to the elements' place.
    if dtype != DType::Bf16 {
        let declared = |wanted: Op, parts: &[u32]| {
            instructions(module)
                .find(|(op, operands)| *op == Some(wanted) && operands[1..] == *parts)
                .map(|(_, operands)| operands[0])
        };
        types.element = declared(Op::TypeFloat, &[16]).unwrap_or(types.element);
        types.element_pair = declared(Op::TypeVector, &[types.element, 2]).unwrap_or(types.element_pair);
    }

    let (capabilities, mut extension, encoding) = match dtype {
        DType::Bf16 => (
            &[Capability::BFloat16TypeKHR, Capability::BFloat16CooperativeMatrixKHR][..],
            Some(BF16_EXTENSION),
            &[spirv::FPEncoding::BFloat16KHR as u32][..],
        ),
        _ => (&[Capability::Float16][..], None, &[][..]),
    };
    // naga omits this one, which atomics need; wgpu enables its feature along with matrices.
    out.emit(Op::Capability, &[Capability::VulkanMemoryModelDeviceScope as u32]);
    capabilities.iter().for_each(|&capability| out.emit(Op::Capability, &[capability as u32]));
    let (mut rest, mut has_elements) = (instructions(module), false);
    while let Some((op, operands)) = rest.next() {
        let op = op.expect("naga writes the opcodes of the same `spirv` crate");
        if let Some(name) = extension.take_if(|_| op != Op::Capability) {
            out.emit(Op::Extension, &bytemuck::pod_collect_to_vec(name));
        }
        match (op, operands) {
            (Op::TypeInt, &[id, 32, 0]) => {
                types.word = id;
                out.emit(op, operands);
            }
            (Op::TypeFloat | Op::TypeVector, &[id, ..]) => {
                if op == Op::TypeFloat && !std::mem::replace(&mut has_elements, true) {
                    out.emit(op, &[&[types.element, 16], encoding].concat());
                    out.emit(Op::TypeVector, &[types.element_pair, types.element, 2]);
                }
                if op == Op::TypeFloat && operands[1] == 32 {
                    types.float = id;
                }
                if id != types.element && id != types.element_pair {
                    out.emit(op, operands);
                }
            }
            (Op::TypeCooperativeMatrixKHR, &[id, _, scope, rows, cols, role]) if is_operand(role) => {
                out.emit(op, &[id, types.element, scope, rows, cols, role])
            }
            (Op::Function, &[result_type, id, ..]) if accessors.contains_key(&id) => {
                out.emit(op, operands);
                let (_, parameter) = rest.next().expect("these functions have a parameter");
                out.emit(Op::FunctionParameter, parameter);
                let label = out.new_id();
                out.emit(Op::Label, &[label]);
                elements::write_body(&mut out, &types, accessors[&id], result_type, parameter[1]);
                out.emit(Op::FunctionEnd, &[]);
                rest.find(|(op, _)| *op == Some(Op::FunctionEnd));
            }
            (Op::LoopMerge, &[merge, next, _]) => {
                out.emit(op, &[merge, next, LoopControl::DONT_UNROLL.bits()])
            }
            (Op::Decorate, &[_, decoration]) if decoration == Decoration::NonUniform as u32 => {}
            // naga lays out every type; Vulkan allows that only on those in buffers.
            (Op::Decorate, &[id, decoration, ..]) | (Op::MemberDecorate, &[id, _, decoration, ..])
                if is_layout(decoration) && !laid_out.contains(&id) => {}
            _ => out.emit(op, operands),
        }
    }
    out.0
}

/// By id. Other things may have these names too, but only a function is looked up.
fn element_functions(module: &[u32]) -> HashMap<u32, Access> {
    let named = |(_, operands): (_, &[u32])| {
        let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&operands[1..])).ok()?;
        Some((operands[0], Access::named(name.to_str().ok()?)?))
    };
    instructions(module).filter(|(op, _)| *op == Some(Op::Name)).filter_map(named).collect()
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
