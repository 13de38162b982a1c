//! Plans every kernel that there is.

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use serde_json::json;
use std::collections::BTreeSet;
use wgsparse::WeightFormat::{Fp8, Iq4Xs, Mxfp4, Plain, Q2K, Q3K, Q4K, Q5_1, Q6K, Q8_0};
use wgsparse::ffn::{DenseFfn, DenseFfnConfig, SparseFfn, SparseFfnConfig};
use wgsparse::{
    Context, DType, KernelPlan, Result, Tier, attention, blocksparse, copy, csr, dense, gelu_sparse,
    grouped_gemm, linear, model, moe, sample, sigma_schedule,
};
use wgsparse_gpu::{Filler, Planner, Shader, layout_shader, subgroups_shader, trial_shader, with};
use wgsparse_reference::model::Shape;
use wgsparse_reference::moe::Family;

use crate::support::{hopper, without_a_driver};

pub fn parse(path: &str, wgsl: &str) -> (naga::Module, ModuleInfo) {
    // Only a browser's kernels have this directive, which naga refuses.
    let module = naga::front::wgsl::parse_str(wgsl.trim_start_matches("enable subgroups;")).expect(path);
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).expect(path);
    (module, info)
}

fn plan_operators(context: &Context, dtype: DType) -> Result<()> {
    use grouped_gemm::{GroupedGemm, Layout, Schedule};
    for (layout, schedule) in
        [(Layout::Nt, Schedule::Padded), (Layout::Nn, Schedule::Persistent), (Layout::Tt, Schedule::Auto)]
    {
        let config = grouped_gemm::Config::new(dtype, 4096, 16, 512, 512);
        GroupedGemm::inspect(context, &with!(config, layout, schedule))?;
    }
    // Weights of several bindings.
    let spanning_experts = |bytes_each: usize| 2 * context.capabilities().binding_bytes / bytes_each;
    let experts = spanning_experts(4096 * 7168 * dtype.size());
    GroupedGemm::inspect(context, &grouped_gemm::Config::new(dtype, 4096, experts, 4096, 7168))?;
    dense::Dense::inspect(context, &dense::Config::new(dtype, 4096, 4096, 4096))?;
    gelu_sparse::GeluSparse::inspect(context, &gelu_sparse::Config::new(dtype, 64, 4096))?;
    copy::TensorCopy::inspect(context, &copy::Config::new(dtype))?;
    sigma_schedule::SigmaSchedule::inspect(context, &sigma_schedule::Config::new(5000))?;
    moe::Moe::inspect(context, &moe::Config::new(dtype, 64, 16, 256, 128))?;
    moe::Moe::inspect(context, &with!(moe::Config::new(dtype, 1, 2000, 256, 128), top_k = 20))?;
    let gated = Family::Qwen3Next.configure(moe::Config::new(dtype, 128, 16, 256, 128));
    moe::Moe::inspect(context, &with!(gated, has_f32_router = true))?;
    // Sums in two levels.
    let long_groups = grouped_gemm::Config::new(dtype, 1 << 21, 1024, 8, 8);
    GroupedGemm::inspect(context, &with!(long_groups, layout = Layout::Tn))?;
    moe::Moe::inspect(context, &moe::Config::new(DType::F32, 1, 16, 1 << 18, 8))?;
    for formats in [[Q4K, Q6K, Mxfp4], [Q5_1, Q8_0, Fp8]] {
        let formats = moe::Formats { gate: formats[0], up: formats[1], down: formats[2] };
        let config = with!(moe::Config::new(dtype, 128, 16, 256, 128), formats);
        let family = if formats.gate == Q4K { Family::DeepseekV3 } else { Family::GptOss };
        moe::Moe::inspect(context, &family.configure(config))?;
    }
    let quantized = grouped_gemm::Config::new(dtype, 4096, spanning_experts(4096 * 7168 / 2), 4096, 7168);
    let quantized = with!(quantized, format = Q4K);
    GroupedGemm::inspect(context, &quantized)?;
    for (format, tokens) in [(Plain, 40), (Q2K, 1), (Q3K, 9), (Iq4Xs, 1)] {
        let config = with!(linear::Config::new(dtype, tokens, 512, 512), format, has_bias = true);
        linear::Linear::inspect(context, &with!(config, residual = linear::Residual::InPlace))?;
    }
    // A whole model has the remaining operators, and the options that fuse its norms and residuals.
    for shape in [Shape::SmallQwen3, Shape::SmallMixed] {
        let options = with!(model::Options::default(), dtype = Some(dtype), context = Some(1));
        model::Model::inspect(context, &shape.generate(1, 0)?, &options)?;
    }
    let block =
        with!(moe::Config::new(dtype, 128, 16, 512, 128), has_f32_router = true, pre_norm = Some(1e-6));
    moe::Moe::inspect(context, &block)?;
    let sampling = with!(sample::Sampling::with_temperature(1.0), top_k = Some(40), top_p = Some(0.9));
    sample::Sampler::inspect(context, &sample::Config::new(1000, sampling))?;
    SparseFfn::inspect(context, &SparseFfnConfig::new(dtype, 8, 64, 512))?;
    DenseFfn::inspect(context, &DenseFfnConfig::new(dtype, 64, 64, 256))?;
    // Only f16 scales its hidden values.
    DenseFfn::inspect(context, &with!(DenseFfnConfig::new(DType::F16, 64, 64, 256), backward = true))?;
    let ffn = SparseFfnConfig::new(dtype, 8192, 64, 128 * 30);
    SparseFfn::inspect(context, &with!(ffn, group_size = 30, backward = true))?;

    let layout = blocksparse::Layout::diagonal(32, 4)?;
    // A ragged size takes the loop through shared memory.
    for (dtype, size) in [(dtype, 4095), (dtype, 128), (DType::F32, 128)] {
        let matmul = blocksparse::MatmulConfig::new(dtype, blocksparse::Mode::Sdd, &layout, size);
        blocksparse::Matmul::inspect(context, &with!(matmul, backward = true))?;
    }
    let softmax = blocksparse::SoftmaxConfig::new(dtype, &layout);
    let softmax = with!(softmax, rel_width = Some(9), backward = true);
    blocksparse::Softmax::inspect(context, &softmax)?;

    // Few tiles with many keys, so that those are split and reduced.
    let mut config = attention::AttentionConfig::new(dtype, [1, 4, 1024, 64], [2, 1024]);
    config.backward = true;
    attention::Attention::inspect(context, &config)?;
    config.layout = Some(blocksparse::Layout::diagonal(16, 64)?);
    attention::Attention::inspect(context, &config)?;
    (config.order, config.softcap, config.mask) = (attention::Order::Tokens, Some(50.0), Some([1, 4]));
    attention::Attention::inspect(context, &with!(config, has_sinks = true))?;

    // One long row, so that its segments are reduced.
    let pattern = csr::Pattern::new(9000, &[0, 9000], &(0..9000).collect::<Vec<_>>())?;
    csr::Spmm::inspect(context, &with!(csr::SpmmConfig::new(dtype, &pattern, 8), backward = true))?;
    csr::Sddmm::inspect(
        context,
        &csr::SddmmConfig::new(DType::F32, &csr::Pattern::new(1, &[0, 1], &[0])?, 1 << 20),
    )?;
    // Whole blocks, and with one row fewer dense tiles.
    for rows in [1024, 1023] {
        let indices: Vec<_> = (0..rows * 256).map(|entry| entry % 256).collect();
        let dense = csr::Pattern::new(256, &Vec::from_iter((0..=rows).map(|row| row * 256)), &indices)?;
        csr::Spmm::inspect(context, &with!(csr::SpmmConfig::new(dtype, &dense, 1024), backward = true))?;
    }
    let softmax = csr::SoftmaxConfig::new(dtype, &pattern);
    csr::Softmax::inspect(context, &with!(softmax, backward = true)).map(drop)
}

/// The shaders of the benchmarks and of the GPU layer itself.
fn plan_support(context: &Context, dtype: DType) -> Result<()> {
    let shader = |path| Shader::new("support", path).constants(json!({ "threads": 256 }));
    let mut shaders = vec![
        shader("gelu_sparse/unfused_statistics.wgsl"),
        shader("gelu_sparse/unfused_step.wgsl")
            .constants(json!({ "threads": 256, "step": "gelu", "is_tanh": true, "skew": 2 })),
        shader("sigma_schedule/exact_test.wgsl").dtype(DType::F32),
        shader("peaks/copy.wgsl").dtype(DType::F32),
        shader("tensor/generate.wgsl"),
        shader("probe/rounding.wgsl"),
        shader("peaks/fma.wgsl").dtype(DType::F32).constants(json!({ "trip_steps": 2 })),
    ];
    shaders.extend((context.tier() >= Tier::Subgroup).then(subgroups_shader));
    if let Ok(side) = context.capabilities().fragment_for(dtype) {
        shaders.push(shader("peaks/matrix.wgsl").constants(json!({ "mma_size": side, "subgroups": 4 })));
        shaders.push(trial_shader(side));
        shaders.extend(context.capabilities().has_quad_layout.then(|| layout_shader(side)));
    }
    let mut planner = Planner::new(context, dtype);
    Filler::constant(&mut planner)?;
    shaders.into_iter().try_for_each(|shader| planner.kernel(shader).map(drop))
}

/// Every kernel in this type, and all that `context` had before.
pub fn all_kernels(context: &Context, dtype: DType) -> Vec<KernelPlan> {
    plan_operators(context, dtype).unwrap();
    plan_support(context, dtype).unwrap();
    context.kernels().into_iter().map(|(kernel, _)| kernel).collect()
}

/// What a large GPU of this tier would compile, having checked that no kernel file is left out.
pub fn kernels_of(tier: Tier, dtype: DType, amended: bool) -> Vec<KernelPlan> {
    let mut capabilities = hopper().with_tier(tier).unwrap().capabilities().clone();
    (capabilities.takes_spirv, capabilities.has_quad_layout) = (amended, amended);
    // Only Vulkan has them.
    capabilities.array_bindings *= usize::from(tier == Tier::Matrix);
    let kernels = all_kernels(&without_a_driver(capabilities), dtype);

    // These files give their entry point to the kernels that include them.
    let shared = [
        "lib/team.wgsl",
        "lib/workgroup_sum.wgsl",
        "lib/first_team.wgsl",
        "lib/entry.wgsl",
        "lib/gemm.wgsl",
        "lib/registers.wgsl",
        "swiglu/row_product.wgsl",
        "attention/loop.wgsl",
        "attention/gradient.wgsl",
    ];
    let is_kernel = |text: &str| {
        text.contains("@compute") || shared.iter().any(|path| text.contains(&format!("#include \"{path}")))
    };
    let mut missing = BTreeSet::from_iter(wgsparse_shaders::paths());
    missing.retain(|path| is_kernel(wgsparse_shaders::template(path).unwrap()) && !shared.contains(path));
    missing.retain(|path| kernels.iter().all(|kernel| kernel.source.path != *path));
    let lacks_matrices = tier != Tier::Matrix;
    let unavailable = [
        (!amended, "probe/layout.wgsl"),
        (!amended, "csr/sddmm_tiles.wgsl"),
        (!amended, "csr/spmm_tiles.wgsl"),
        (lacks_matrices, "peaks/matrix.wgsl"),
        (lacks_matrices, "probe/trial.wgsl"),
        (tier == Tier::Portable, "probe/subgroups.wgsl"),
    ];
    assert_eq!(missing, unavailable.into_iter().filter_map(|(is, path)| is.then_some(path)).collect());
    kernels
}
