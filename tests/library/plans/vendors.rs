//! What is concluded from a device's reports.

use wgsparse::dense::{Config, Dense};
use wgsparse::{DType, Tier};
use wgsparse_gpu::{Placement, VulkanExtras};

use super::kernels::parse;
use crate::support::{Vendor, hopper};

#[test]
fn matrices_need_vulkan_1_3_and_bf16_needs_the_shape_of_f16() {
    let fragments = |spirv_1_6, bf16_sides: &[usize]| {
        let vulkan = Some(VulkanExtras { spirv_1_6, bf16_sides: bf16_sides.into(), memory_bytes: 0 });
        let capabilities = Vendor { vulkan, ..Vendor::amd_rdna3() }.capabilities();
        [DType::F16, DType::Bf16].map(|dtype| capabilities.fragment_for(dtype))
    };
    assert_eq!(fragments(true, &[8, 16]), [Ok(16); 2]);
    assert!(matches!(fragments(true, &[8]), [Ok(16), Err(_)]));
    assert!(fragments(false, &[16]).iter().all(|side| side.unwrap_err().contains("Vulkan 1.3")));
}

#[test]
fn uniforms_count_against_the_limit_on_all_buffers() {
    assert_eq!(Vendor::apple_m().capabilities().storage_bindings, 27);
}

#[test]
fn the_portable_tier_keeps_to_webgpus_default_bindings() {
    let context = Vendor::amd_rdna3().planning_context().with_tier(Tier::Portable).unwrap();
    let held = context.capabilities();
    assert_eq!((held.storage_bindings, held.binding_bytes, held.array_bindings), (8, 128 << 20, 0));
}

#[test]
fn a_learned_width_leaves_no_subgroup_idle() {
    let threads = |vendor: Vendor| {
        let plan = Dense::inspect(&vendor.planning_context(), &Config::new(DType::F16, 16, 16, 16)).unwrap();
        let (module, _) = parse("product", plan.kernels[0].wgsl());
        let grid = plan.kernels[0].tile.split(" by ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
        let subgroups: u32 = grid.split('x').map(|count| count.parse::<u32>().unwrap()).product();
        module.entry_points[0].workgroup_size[0] / subgroups
    };
    assert_eq!(threads(Vendor::apple_m()), 32);
    assert_eq!(threads(Vendor { pipeline_lanes: None, ..Vendor::apple_m() }), 64);
}

#[test]
fn weights_past_four_billion_elements_split_between_experts() {
    let context = hopper();
    let placement = Placement::new(context.capabilities(), DType::Bf16, &[256, 4096, 7168], None).unwrap();
    assert_eq!((placement.pieces(), placement.piece_rows), (8, 36 * 4096));
    assert_eq!((0..8).map(|piece| placement.piece_bytes(piece)).sum::<usize>(), 256 * 4096 * 7168 * 2);
}
