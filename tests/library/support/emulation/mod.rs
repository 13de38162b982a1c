//! Matrix units with the quad layout in plain WGSL, so that the tests run a large GPU's kernels on any device.
//!
//! The files here replace those of the same name in `shaders/lib`, in kernels that use matrix units. Every 32 threads
//! are a subgroup.

use wgsparse::Context;

const FILES: [(&str, &str); 4] = [
    ("lib/entry.wgsl", include_str!("entry.wgsl")),
    ("lib/lanes.wgsl", include_str!("lanes.wgsl")),
    ("lib/mma.wgsl", include_str!("mma.wgsl")),
    ("lib/smem.wgsl", include_str!("smem.wgsl")),
];

/// A file, and a text in it with its replacement.
const EDITS: [(&str, &[[&str; 2]]); 3] = [
    ("lib/prelude.wgsl", &[["enable wgpu_cooperative_matrix;", ""]]),
    // A tile of 128 rows does not fit lavapipe's shared memory.
    ("lib/loops/direct.wgsl", &[["HAS_LONG_SUMS && BLOCK_M >= 128u", "HAS_LONG_SUMS"]]),
    // Emulated subgroups meet at barriers, so all must go on until the last is done.
    (
        "lib/loops/registers.wgsl",
        &[
            ["if has_operands {", "if goes_on(has_operands) {"],
            ["if !has_operands {", "if !goes_on(has_operands) {"],
            ["while is_step(step) {", "while goes_on(is_step(step)) {"],
        ],
    ),
];

pub fn with_emulated_matrices(context: &Context) -> Context {
    let original = |path| wgsparse_shaders::template(path).unwrap();
    let edited = EDITS.map(|(path, edits)| {
        let edit = |text: String, [old, new]: &[&str; 2]| {
            assert!(text.contains(old), "{path} has no {old:?}");
            text.replace(old, new)
        };
        (path, edits.iter().fold(original(path).to_owned(), edit))
    });
    let emulating = context.with_capabilities(|capabilities| {
        capabilities.fragment = Some(16);
        capabilities.learned_lanes = Some(32);
        capabilities.has_quad_layout = true;
        capabilities.takes_spirv = true;
        capabilities.bf16 = true;
    });
    FILES.map(|(path, text)| (path, text.to_owned())).into_iter().chain(edited).fold(
        emulating,
        |context, (path, text)| {
            context.with_template(path, format!("#if USES_MATRICES\n{text}#else\n{}#endif\n", original(path)))
        },
    )
}
