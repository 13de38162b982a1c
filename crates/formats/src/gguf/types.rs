//! GGUF's tensor types.

use wgsparse_gpu::{DType, WeightFormat};

use crate::stored::{Element, Kind};

const SUPPORTED: &[(u32, Kind)] = &[
    (0, Kind::Plain(Element::Float(DType::F32))),
    (1, Kind::Plain(Element::Float(DType::F16))),
    (30, Kind::Plain(Element::Float(DType::Bf16))),
    (2, Kind::Blocks(WeightFormat::Q4_0)),
    (3, Kind::Blocks(WeightFormat::Q4_1)),
    (6, Kind::Blocks(WeightFormat::Q5_0)),
    (7, Kind::Blocks(WeightFormat::Q5_1)),
    (8, Kind::Blocks(WeightFormat::Q8_0)),
    (10, Kind::Blocks(WeightFormat::Q2K)),
    (11, Kind::Blocks(WeightFormat::Q3K)),
    (12, Kind::Blocks(WeightFormat::Q4K)),
    (13, Kind::Blocks(WeightFormat::Q5K)),
    (14, Kind::Blocks(WeightFormat::Q6K)),
    (20, Kind::Blocks(WeightFormat::Iq4Nl)),
    (23, Kind::Blocks(WeightFormat::Iq4Xs)),
    (39, Kind::Blocks(WeightFormat::Mxfp4)),
];

/// Known only so that an error can name them.
#[rustfmt::skip]
const OTHERS: &[(u32, &str)] = &[
    (9, "Q8_1"), (15, "Q8_K"), (16, "IQ2_XXS"), (17, "IQ2_XS"), (18, "IQ3_XXS"), (19, "IQ1_S"), (21, "IQ3_S"),
    (22, "IQ2_S"), (29, "IQ1_M"), (34, "TQ1_0"), (35, "TQ2_0"), (40, "NVFP4"), (41, "Q1_0"),
];

pub(super) fn kind(code: u32) -> Kind {
    if let Some((_, kind)) = SUPPORTED.iter().find(|known| known.0 == code) {
        return kind.clone();
    }
    match (code, OTHERS.iter().find(|known| known.0 == code)) {
        (24..=27, _) => Kind::Plain(Element::Integer { signed: true, size: 1 << (code - 24) }),
        (28, _) => Kind::Plain(Element::F64),
        (_, Some((_, name))) => Kind::Other((*name).to_owned()),
        (_, None) => Kind::Other(format!("number {code}")),
    }
}

/// The elements and bytes of a block, where they are known.
pub(super) fn block(kind: &Kind) -> Option<(usize, usize)> {
    match *kind {
        Kind::Plain(element) => Some((1, element.size())),
        Kind::Blocks(format) => Some(format.block(DType::F32)),
        _ => None,
    }
}

/// The problem of weights of this type.
pub fn unsupported_type(kind: &Kind) -> String {
    let names: Vec<_> = SUPPORTED.iter().map(|(_, kind)| kind.to_string()).collect();
    format!("its type is {kind}; supported: {}", names.join(", "))
}
