//! Any tensor by its name. Quantized codes and their scales count as one tensor.

use wgsparse_gpu::host::shape::byte_count;
use wgsparse_gpu::{DType, HostWeights, Result};

use super::matrices::{FP8_SCALES, MXFP4_BLOCK, MXFP4_PARTS, Matrices, split_shape, unsupported};
use super::naming::Part;
use super::stack::Stack;
use super::store::Store;
use crate::stored::{Kind, Stored};

pub(super) fn names(store: &dyn Store) -> Vec<&str> {
    let is_scales = |name: &&str| name.strip_suffix(FP8_SCALES).is_some_and(|codes| store.has(codes));
    let mut names: Vec<_> = store.names().into_iter().filter(|name| !is_scales(name)).collect();
    for name in &mut names {
        let whole = MXFP4_PARTS.iter().find_map(|part| name.strip_suffix(part));
        *name = whole.filter(|whole| is_mxfp4(store, whole)).unwrap_or(name);
    }
    names.sort_unstable();
    names.dedup();
    names
}

pub(super) fn is_mxfp4(store: &dyn Store, name: &str) -> bool {
    MXFP4_PARTS.iter().all(|part| store.has(&format!("{name}{part}")))
}

pub(super) fn load(store: &dyn Store, name: &str) -> Result<Option<HostWeights>> {
    let part = |ending: &str| store.get(&format!("{name}{ending}"));
    if let Some(tensor) = part("")? {
        return match (&tensor.entry.kind, part(FP8_SCALES)?) {
            (Kind::E4m3, scales) => fp8(tensor, scales),
            // Its values would be wrong without them.
            (kind, Some(scales)) => Err(scales.fault(format!("it scales {kind}; supported: F8_E4M3"))),
            (_, None) => tensor.weights()?.ok_or_else(|| unsupported(tensor)),
        }
        .map(Some);
    }
    let [blocks, scales] = MXFP4_PARTS.map(part);
    blocks?.zip(scales?).map(|(blocks, scales)| mxfp4(blocks, scales)).transpose()
}

fn fp8(codes: &Stored, scales: Option<&Stored>) -> Result<HostWeights> {
    let shape = &codes.entry.shape;
    let (outer, rows, cols) = split_shape(shape);
    whole(Matrices::fp8(codes.clone(), scales.cloned(), outer, rows, cols)?, shape)
}

fn mxfp4(blocks: &Stored, scales: &Stored) -> Result<HostWeights> {
    let [ref leading @ .., count, _] = blocks.entry.shape[..] else {
        return Err(
            blocks.fault(format!("its shape is {:?}, but MXFP4 has [..., blocks, 16]", blocks.entry.shape))
        );
    };
    let shape = [leading, &[count.saturating_mul(MXFP4_BLOCK.0)]].concat();
    let (outer, rows, cols) = split_shape(&shape);
    whole(Matrices::mxfp4(blocks.clone(), scales.clone(), outer, rows, cols)?, &shape)
}

fn whole(matrices: Matrices, shape: &[usize]) -> Result<HostWeights> {
    byte_count(DType::F32, shape).map_err(|error| matrices.tensor.fault(error))?;
    Stack::one(matrices, Part::Whole).weights(shape)
}
