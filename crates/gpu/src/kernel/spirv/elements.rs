//! The bodies of the functions in `shaders/lib/lanes.wgsl`.

use spirv::Op;

use super::Writer;

const WORDS: u32 = 4;
const COLUMNS: u32 = 2;

/// What one of those functions does with its one parameter.
#[derive(Clone, Copy)]
pub(super) enum Access {
    /// From four words of two elements each.
    MakeOperand {
        is_transposed: bool,
    },
    /// From the upper halves of the floats of a `Values`.
    TruncateToOperand,
    /// From and to the two columns of a `Values`.
    MakeAcc,
    ReadAcc,
}

impl Access {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "make_left" | "make_right" => Some(Self::MakeOperand { is_transposed: false }),
            "make_left_transposed" | "make_right_transposed" => {
                Some(Self::MakeOperand { is_transposed: true })
            }
            "truncate_to_left" | "truncate_to_right" => Some(Self::TruncateToOperand),
            "make_acc" => Some(Self::MakeAcc),
            "acc_elements" => Some(Self::ReadAcc),
            _ => None,
        }
    }
}

/// The ids of the types that the bodies use.
pub(super) struct Types {
    pub word: u32,
    pub float: u32,
    pub element: u32,
    pub element_pair: u32,
}

/// Writes the instructions after the function's label, up to its return.
pub(super) fn write_body(out: &mut Writer, types: &Types, access: Access, result_type: u32, parameter: u32) {
    let mut result = out.value(Op::Undef, result_type, &[]);
    let mut insert = |out: &mut Writer, value, place: &[u32]| {
        result = out.value(Op::CompositeInsert, result_type, &[&[value, result], place].concat());
    };
    let in_values = (0..COLUMNS * WORDS).map(|index| (index, [index / WORDS, index % WORDS]));
    match access {
        Access::MakeOperand { is_transposed } => {
            for index in 0..WORDS {
                let word = out.value(Op::CompositeExtract, types.word, &[parameter, index]);
                let pair = out.value(Op::Bitcast, types.element_pair, &[word]);
                for half in 0..2 {
                    let element = out.value(Op::CompositeExtract, types.element, &[pair, half]);
                    insert(
                        out,
                        element,
                        &[if is_transposed { WORDS * half + index } else { 2 * index + half }],
                    );
                }
            }
        }
        Access::TruncateToOperand => {
            for (index, [column, row]) in in_values {
                let float = out.value(Op::CompositeExtract, types.float, &[parameter, column, row]);
                let halves = out.value(Op::Bitcast, types.element_pair, &[float]);
                let upper = out.value(Op::CompositeExtract, types.element, &[halves, 1]);
                insert(out, upper, &[index]);
            }
        }
        Access::MakeAcc => {
            for (index, [column, row]) in in_values {
                let sum = out.value(Op::CompositeExtract, types.float, &[parameter, column, row]);
                insert(out, sum, &[index]);
            }
        }
        Access::ReadAcc => {
            for (index, place) in in_values {
                let sum = out.value(Op::CompositeExtract, types.float, &[parameter, index]);
                insert(out, sum, &place);
            }
        }
    }
    out.emit(Op::ReturnValue, &[result]);
}
