//! What a plan costs, and what it refuses.

use wgsparse::attention::{Attention, AttentionConfig};
use wgsparse::blocksparse::Layout;
use wgsparse::{Context, DType, Tier};
use wgsparse_gpu::with;

use crate::support::{self, Vendor, assert_error, hopper};

fn large_gpus() -> [Context; 3] {
    let hopper = hopper();
    let without_elements = hopper.with_capabilities(|capabilities| capabilities.has_quad_layout = false);
    [hopper.with_tier(Tier::Portable).unwrap(), without_elements, hopper]
}

fn training(heads: usize, length: usize, head_size: usize) -> AttentionConfig {
    let config = AttentionConfig::new(DType::F16, [1, heads, length, head_size], [heads, length]);
    with!(config, causal = true, backward = true)
}

#[test]
fn a_long_window_needs_under_five_percent_more_memory() {
    // The portable tier's own bindings are too small for the largest of these.
    for context in large_gpus().map(|context| support::with_binding_limit(&context, 1 << 30)) {
        for (heads, head_size, backward) in [(1, 64, false), (1, 64, true), (16, 128, true)] {
            let config = with!(training(heads, 131_072, head_size), window = Some(4096), backward);
            let tensors = if backward { 8 } else { 4 } * heads * 131_072 * head_size * 2;
            let scratch = Attention::inspect(&context, &config).unwrap().scratch_bytes as usize;
            assert!(scratch < tensors / 20, "{scratch} of {tensors} bytes for {config:?}");
        }
    }
}

#[test]
fn every_head_size_has_kernels_within_the_limits() {
    let browser = Vendor::default_webgpu().planning_context();
    for context in large_gpus().into_iter().chain([browser]) {
        for head_size in [8, 64, 104, 128, 256] {
            let plan = Attention::inspect(&context, &training(2, 300, head_size)).unwrap();
            assert_eq!(plan.tier == Tier::Matrix, context.tier() == Tier::Matrix, "{plan}");
        }
    }
}

#[test]
fn no_kernel_turns_a_constant_into_an_infinity() {
    for context in large_gpus() {
        for kernel in Attention::inspect(&context, &training(1, 2048, 8)).unwrap().kernels {
            let module = naga::front::wgsl::parse_str(&kernel.source.wgsl).unwrap();
            for (_, function) in module.functions.iter() {
                let is_constant = |handle| {
                    matches!(
                        function.expressions[handle],
                        naga::Expression::Literal(_) | naga::Expression::Constant(_)
                    )
                };
                for (_, expression) in function.expressions.iter() {
                    let is_suspect = match *expression {
                        naga::Expression::Literal(naga::Literal::F32(value)) => !value.is_finite(),
                        // naga folds every other cast of a constant.
                        naga::Expression::As { expr, .. } => is_constant(expr),
                        _ => false,
                    };
                    assert!(!is_suspect, "{}: {:?}", kernel.name, function.name);
                }
            }
        }
    }
}

#[test]
fn a_plan_for_a_prefill_also_has_the_kernel_of_a_plan_for_decoding() {
    for (context, heads) in large_gpus().into_iter().zip([4, 8, 32]) {
        let kernels = |queries| {
            let config = AttentionConfig::new(DType::F16, [1, heads, queries, 128], [1, 8192]);
            let kernels = Attention::inspect(&context, &config).unwrap().kernels.into_iter();
            kernels.filter(|kernel| kernel.name == "attention").map(|kernel| kernel.tile).collect::<Vec<_>>()
        };
        let (both, alone) = (kernels(512), kernels(1));
        assert!(both[1..] == alone && both[0] != alone[0], "{both:?} and {alone:?}");
    }
}

#[test]
fn a_prefill_takes_the_decoding_choice_that_only_decoding_tunes() {
    let context = hopper();
    let [decoding, prefill] =
        [1, 512].map(|queries| AttentionConfig::new(DType::F16, [1, 4, queries, 128], [1, 8192]));
    let decision = Attention::inspect(&context, &decoding).unwrap().decisions.remove(0);
    let choice = decision.candidates.last().unwrap();
    let plan = Attention::inspect(&context.with_choice(&decision.class, choice), &prefill).unwrap();
    assert!(*choice != decision.chosen && plan.kernels.iter().any(|kernel| kernel.tile == *choice), "{plan}");
    assert!(plan.decisions.iter().all(|other| other.class != decision.class));
}

#[test]
fn a_short_cache_takes_one_dispatch_and_a_short_prompt_lower_tiles() {
    for (queries, keys, tile) in [(1, 256, "direct 8x16, 4 subgroups, merging"), (512, 512, "smem 64x32")] {
        let config =
            with!(AttentionConfig::new(DType::Bf16, [1, 32, queries, 128], [4, keys]), causal = true);
        let kernels = Attention::inspect(&hopper(), &config).unwrap().kernels;
        assert!(kernels[0].tile.starts_with(tile), "{}", kernels[0]);
        // A prompt's plan has a reduction for its smaller calls.
        assert!(queries > 1 || kernels.len() == 1);
    }
}

#[test]
fn bad_configurations_say_what_is_allowed() {
    let valid = training(4, 40, 16);
    let refused = |change: fn(&mut AttentionConfig), parts: &[&str]| {
        let mut config = valid.clone();
        change(&mut config);
        assert_error(Attention::inspect(&hopper(), &config), parts);
    };
    refused(|config| config.head_size = 12, &["multiple of 8", "256", "12"]);
    refused(|config| config.head_size = 264, &["from 8 to 256", "264"]);
    refused(|config| config.key_heads = 3, &["must divide", "G is 3 and H is 4"]);
    refused(|config| config.key_heads = 0, &["must divide", "G is 0"]);
    refused(|config| config.window = Some(0), &["window must be at least 1"]);
    refused(|config| config.scale = Some(f32::NAN), &["scale must be finite"]);
    refused(|config| config.softcap = Some(0.0), &["soft cap", "not 0"]);
    refused(|config| config.softcap = Some(f32::INFINITY), &["soft cap", "not inf"]);
    refused(|config| config.mask = Some([1, 2]), &["`mask`", "[1, 2]", "H is 4"]);
    refused(|config| config.max_keys = usize::MAX, &["up to 536870912"]);
    refused(|config| config.dtype = DType::I32, &["i32"]);
    refused(|config| config.layout = Layout::diagonal(16, 2).ok(), &["[1, 2, 2]", "need [4 or 1, 3, 3]"]);
}
