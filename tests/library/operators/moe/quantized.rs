use WeightFormat::*;
use wgsparse::HostWeights;
use wgsparse_gpu::with;

use super::*;

fn in_formats(dtype: DType, sizes: [usize; 3], [gate, up, down]: [WeightFormat; 3]) -> Config {
    with!(top_three(dtype, 40, sizes), formats = Formats { gate, up, down })
}

#[test]
fn each_tensor_has_its_own_format() {
    let [best, portable] = support::contexts();
    for (context, dtype, formats) in [
        (&best, DType::F16, [Q4K, Q5K, Q6K]),
        (&best, DType::F32, [Plain, Q5_1, Q4_0]),
        (&portable, DType::Bf16, [Q6K, Mxfp4, Plain]),
        (&portable, DType::F16, [Q5_0, Q4_1, Q8_0]),
    ] {
        BOTH_PATHS
            .into_iter()
            .for_each(|tokens| check(context, &in_formats(dtype, [5, 512, 256], formats), tokens));
    }
}

#[test]
fn fp8_rows_may_have_any_length_and_a_shared_expert_its_own_formats() {
    let shared = with!(SharedExpert::new(96), formats = Formats { gate: Plain, up: Fp8, down: Q8_0 });
    let config = with!(in_formats(DType::F16, [5, 141, 75], [Fp8; 3]), shared = Some(shared));
    for (context, tokens) in
        support::contexts().iter().flat_map(|context| BOTH_PATHS.map(|tokens| (context, tokens)))
    {
        check(context, &config, tokens);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_direct_loaders_decode_into_fragments() {
    let context = support::quad_layout_context();
    // A step of 64 loads half sub-blocks, and the short tiles beside it whole ones.
    let tiles =
        ["32x64x64", "32x128x64"].map(|tile| format!("{tile} by 1x4 subgroups direct down to 16 rows"));
    for (dtype, sizes, formats) in
        [(DType::Bf16, [3, 256, 64], [Q4K, Q6K, Q5_0]), (DType::F16, [3, 160, 96], [Mxfp4, Q8_0, Fp8])]
    {
        let config = in_formats(dtype, sizes, formats);
        let mut forced = context.clone();
        let decisions = Moe::inspect(&context, &config).unwrap().decisions;
        for (decision, tile) in
            decisions.iter().filter(|decision| decision.class.starts_with("routed")).zip(&tiles)
        {
            forced = forced.with_choice(&decision.class, tile);
        }
        let plan = Moe::inspect(&forced, &config).unwrap();
        assert!(tiles.iter().all(|tile| plan.kernels.iter().any(|kernel| kernel.tile == *tile)), "{plan}");
        // Each expert has all 40 tokens: a tall tile, and a short one.
        check(&forced, &config, 40);
    }
}

#[test]
#[ignore = "needs an emulation of NVIDIA's matrix units, which is slow to compile"]
fn needs_emulation_two_tokens_an_expert_take_the_skinny_loop() {
    let context = support::quad_layout_context();
    for (dtype, sizes, formats) in
        [(DType::Bf16, [16, 256, 64], [Q4K, Q6K, Q5_0]), (DType::F16, [16, 160, 96], [Mxfp4, Q8_0, Fp8])]
    {
        let config = with!(in_formats(dtype, sizes, formats), max_tokens = 10);
        let forced =
            support::preferring(&context, &Moe::inspect(&context, &config).unwrap(), "down to 2 rows");
        // A plan for many tokens has these kernels too.
        let config = with!(config, max_tokens = 400);
        let plan = Moe::inspect(&forced, &config).unwrap();
        assert_eq!(
            plan.kernels.iter().filter(|kernel| kernel.tile.contains("down to 2 rows")).count(),
            2,
            "{plan}"
        );
        check(&forced, &config, 10);
    }
}

#[test]
fn quantized_weights_span_bindings_and_dispatches() {
    // An expert takes 3,072 bytes in Q4_0 and 5,120 in Q8_0, so the tensors split at different experts.
    let context = support::with_binding_limit(&support::context(), 13_000)
        .with_capabilities(|c| c.storage_bindings = 8);
    for (formats, tokens) in [[Q4_0; 3], [Q4_0, Q8_0, Q8_0]]
        .into_iter()
        .flat_map(|formats| BOTH_PATHS.map(|tokens| (formats, tokens)))
    {
        let outcome =
            check_unguarded(&context, &inputs(&in_formats(DType::F16, [19, 64, 64], formats), tokens));
        assert_eq!(outcome["w_gate"].bindings().len(), 5);
    }
}

#[test]
fn the_gpu_holds_little_more_than_the_file() {
    let context = support::context();
    // The row lengths of published models.
    for (&format, cols) in WeightFormat::ALL[1..]
        .iter()
        .flat_map(|format| [256, 512, 768, 1408, 2048, 2880, 7168].map(|cols| (format, cols)))
    {
        let (elements, bytes) = if format == Fp8 { (1, 1) } else { format.block(DType::F32) };
        if cols % elements == 0 {
            let weights = HostWeights::random(format, DType::F16, &[2, 16, cols], 0, 1.0).unwrap();
            let held = context.upload_weights(&weights, DType::F16).unwrap().bytes() as f64;
            // One block of Q3_K packs into 116 bytes, which are padded to 128.
            let most = if (format, cols) == (Q3K, 256) { 1.17 } else { 1.15 };
            assert!(held <= most * (32 * cols / elements * bytes) as f64, "{format} {cols}: {held}");
        }
    }
}

#[test]
fn weights_of_another_format_are_refused() {
    let (context, config) = (support::context(), in_formats(DType::F16, [4, 32, 32], [Q4_0; 3]));
    let other = inputs(&with!(config.clone(), formats = Formats::all(Mxfp4)), 1);
    assert_error(
        config.upload(&context, &other.parameters),
        &["`w_gate`", "expected q4_0 weights, got mxfp4"],
    );

    assert_error(
        placed(&context, &other).prepare(&Moe::new(&context, &config).unwrap()),
        &["`w_gate`", "got mxfp4"],
    );
}

#[test]
fn interleaved_rows_span_bindings() {
    // A binding holds two experts of Q8_0, and then half of one.
    for bytes in [40_000, 12_000] {
        let context = support::with_binding_limit(&support::context(), bytes);
        let config = with!(in_formats(DType::F16, [5, 512, 32], [Q8_0, Q8_0, Plain]), max_tokens = 12);
        assert_eq!(Q8_0.packing(&[5, 32, 512]).unwrap().panel_rows, 16);
        [2, 12].into_iter().for_each(|tokens| drop(check_unguarded(&context, &inputs(&config, tokens))));
    }
}
