//! Translates every shader for the back ends that the tests cannot run. No kernel is compiled or launched.

use naga::back::{hlsl, msl, spv};
use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::lock;
use super::kernel::Program;
use super::layout::layout_shader;
use super::source::parse;
use super::Context;
use super::Planner;
use super::Shader;
use super::Tier;
use wgsparse_gpu::WeightFormat::Fp8;
use wgsparse_gpu::WeightFormat::Mxfp4;
use wgsparse_gpu::WeightFormat::Q4K;
use wgsparse_gpu::WeightFormat::Q5_1;
use wgsparse_gpu::WeightFormat::Q6K;
use wgsparse_gpu::WeightFormat::Q8_0;
use wgsparse_ops::ffn::DenseFfn;
use wgsparse_ops::ffn::DenseFfnConfig;
use wgsparse_ops::ffn::SparseFfn;
use wgsparse_ops::ffn::SparseFfnConfig;
use wgsparse_reference::moe::Family;
use wgsparse_gpu::DType;
use wgsparse_gpu::Result;
use wgsparse_ops::attention;
use wgsparse_ops::blocksparse;
use wgsparse_ops::csr;
use wgsparse_ops::dense;
use wgsparse_ops::gelu_sparse;
use wgsparse_ops::grouped_gemm;
use wgsparse_ops::moe;
use wgsparse_ops::sigma_schedule;
use wgsparse_testing as testing;

pub(super) fn plan_operators(context: &Context, dtype: DType) -> Result<()> {
    use grouped_gemm::{GroupedGemm, Layout, Schedule};
    for (layout, schedule) in
        [(Layout::Nt, Schedule::Padded), (Layout::Nn, Schedule::Persistent), (Layout::Tt, Schedule::Auto)]
    {
        let config = grouped_gemm::Config::new(dtype, 4096, 16, 512, 512);
        GroupedGemm::inspect(context, &grouped_gemm::Config { layout, schedule, ..config })?;
    }
    // Weights of several bindings.
    let spanning_experts = |bytes_each: usize| 2 * context.capabilities().binding_bytes / bytes_each;
    let experts = spanning_experts(4096 * 7168 * dtype.size());
    GroupedGemm::inspect(context, &grouped_gemm::Config::new(dtype, 4096, experts, 4096, 7168))?;
    dense::Dense::inspect(context, &dense::Config::new(dtype, 4096, 4096, 4096))?;
    gelu_sparse::GeluSparse::inspect(context, &gelu_sparse::Config::new(dtype, 64, 4096))?;
    sigma_schedule::SigmaSchedule::inspect(context, &sigma_schedule::Config::new(5000))?;
    moe::Moe::inspect(context, &moe::Config::new(dtype, 64, 16, 256, 128))?;
    moe::Moe::inspect(context, &moe::Config { top_k: 20, ..moe::Config::new(dtype, 1, 2000, 256, 128) })?;
    for formats in [[Q4K, Q6K, Mxfp4], [Q5_1, Q8_0, Fp8]] {
        let formats = moe::Formats { gate: formats[0], up: formats[1], down: formats[2] };
        let config = moe::Config { formats, ..moe::Config::new(dtype, 128, 16, 256, 128) };
        let family = if formats.gate == Q4K { Family::DeepseekV3 } else { Family::GptOss };
        moe::Moe::inspect(context, &family.configure(config))?;
    }
    let quantized = grouped_gemm::Config::new(dtype, 4096, spanning_experts(4096 * 7168 / 2), 4096, 7168);
    let quantized = grouped_gemm::Config { format: Q4K, ..quantized };
    GroupedGemm::inspect(context, &quantized)?;
    SparseFfn::inspect(context, &SparseFfnConfig::new(dtype, 8, 64, 512))?;
    DenseFfn::inspect(context, &DenseFfnConfig::new(dtype, 64, 64, 256))?;
    let ffn = SparseFfnConfig::new(dtype, 8192, 64, 128 * 30);
    SparseFfn::inspect(context, &SparseFfnConfig { group_size: 30, backward: true, ..ffn })?;

    let layout = blocksparse::Layout::diagonal(32, 4)?;
    // A ragged size takes the staged loop.
    for (dtype, size) in [(dtype, 4095), (dtype, 128), (DType::F32, 128)] {
        let matmul = blocksparse::MatmulConfig::new(dtype, blocksparse::Mode::Sdd, &layout, size);
        blocksparse::Matmul::inspect(context, &blocksparse::MatmulConfig { backward: true, ..matmul })?;
    }
    let softmax = blocksparse::SoftmaxConfig::new(dtype, &layout);
    let softmax = blocksparse::SoftmaxConfig { rel_width: Some(9), backward: true, ..softmax };
    blocksparse::Softmax::inspect(context, &softmax)?;

    // Few tiles with long walks, so that those are sliced and joined.
    let mut config = attention::AttentionConfig::new(dtype, [1, 4, 1024, 64], [2, 1024]);
    config.backward = true;
    attention::Attention::inspect(context, &config)?;
    config.layout = Some(blocksparse::Layout::diagonal(16, 64)?);
    attention::Attention::inspect(context, &config)?;

    // One long row, so that its segments are joined.
    let pattern = csr::Pattern::new(9000, &[0, 9000], &(0..9000).collect::<Vec<_>>())?;
    csr::Spmm::inspect(
        context,
        &csr::SpmmConfig { backward: true, ..csr::SpmmConfig::new(dtype, &pattern, 8) },
    )?;
    let softmax = csr::SoftmaxConfig::new(dtype, &pattern);
    csr::Softmax::inspect(context, &csr::SoftmaxConfig { backward: true, ..softmax }).map(drop)
}

/// The shaders of the benchmarks and of the GPU layer itself.
pub(super) fn plan_support(context: &Context, dtype: DType) -> Result<()> {
    let shader = |path| Shader::new("support", path).with("threads", 256);
    let mut shaders = vec![
        shader("gelu/unfused_statistics.wgsl"),
        shader("gelu/unfused_step.wgsl").with("step", "gelu"),
        shader("sigma/exact_test.wgsl").dtype(DType::F32),
        shader("support/copy.wgsl").dtype(DType::F32),
        shader("support/generate.wgsl"),
        shader("support/round.wgsl"),
        shader("support/peak_fma.wgsl").dtype(DType::F32).with("steps_per_turn", 2),
    ];
    if let Ok(side) = context.capabilities().fragment_for(dtype) {
        shaders.push(shader("support/peak_matrix.wgsl").with("fragment", side).with("subgroups", 4));
        shaders.extend(context.capabilities().has_quad_layout.then(|| layout_shader(side)));
    }
    let mut planner = Planner::new(context, dtype);
    shaders.into_iter().try_for_each(|shader| planner.kernel(shader).map(drop))
}

/// What a large GPU of this tier would compile, having checked that no kernel file is left out.
pub(super) fn programs(tier: Tier, dtype: DType, amended: bool) -> Vec<Arc<Program>> {
    let context = testing::hopper_planning_context().with_tier(tier).unwrap();
    let context = context.with_capabilities(|capabilities| {
        capabilities.takes_spirv = amended;
        capabilities.has_quad_layout = amended;
        // Only Vulkan has them.
        capabilities.array_bindings *= usize::from(tier == Tier::Matrix);
    });
    // The probes of the real device are not what this tier would compile.
    lock(&context.shared.programs).clear();
    plan_operators(&context, dtype).unwrap();
    plan_support(&context, dtype).unwrap();
    let programs: Vec<_> = lock(&context.shared.programs).values().cloned().collect();

    // These files give their entry point to the kernels that include them.
    let shared = [
        "gemm/multiply.wgsl",
        "gemm/unstaged/multiply.wgsl",
        "swiglu/row_product.wgsl",
        "attention/parts/main.wgsl",
    ];
    let is_kernel = |text: &str| text.contains("@compute") || shared.iter().any(|path| text.contains(path));
    let kernels = super::shader::all_files().filter(|file| file.contents_utf8().is_some_and(is_kernel));
    let mut missing: BTreeSet<&str> = kernels.filter_map(|file| file.path().to_str()).collect();
    missing
        .retain(|path| !shared.contains(path) && programs.iter().all(|program| program.source.path != *path));
    let unavailable = [(!amended, "support/layout.wgsl"), (tier != Tier::Matrix, "support/peak_matrix.wgsl")];
    assert_eq!(missing, unavailable.into_iter().filter_map(|(is, path)| is.then_some(path)).collect());
    programs
}

fn translate(program: &Program) -> Result<(), Box<dyn std::error::Error>> {
    let (module, info) = parse(program.source.path, &program.source.wgsl)?;
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None)?;
    let options = msl::Options { lang_version: (3, 0), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &options, &Default::default())?;
    translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    if program.tier == Tier::Portable {
        let (mut text, options, entries) = (String::new(), Default::default(), Default::default());
        let translated = hlsl::Writer::new(&mut text, &options, &entries).write(&module, &info, None)?;
        translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    }
    Ok(())
}

#[test]
fn portable_shaders_translate_to_spirv_msl_and_hlsl() {
    for program in DType::FLOATS.into_iter().flat_map(|dtype| programs(Tier::Portable, dtype, false)) {
        assert_eq!(program.tier, Tier::Portable, "{}", program.source.path);
        translate(&program).unwrap_or_else(|error| panic!("{}: {error}", program.source.path));
    }
}

#[test]
fn matrix_shaders_translate_to_spirv_and_msl() {
    let programs = programs(Tier::Matrix, DType::F16, false);
    assert!(programs.iter().filter(|program| program.tier == Tier::Matrix).count() > 10);
    for program in programs {
        translate(&program).unwrap_or_else(|error| panic!("{}: {error}", program.source.path));
    }
}

#[test]
#[ignore = "needs the spirv-val that scripts/test.sh installs"]
fn needs_spirv_val_to_accept_the_amended_bf16_and_f16_shaders() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let programs = [DType::Bf16, DType::F16].map(|dtype| programs(Tier::Matrix, dtype, true)).concat();
    let amended: Vec<_> = programs
        .iter()
        .filter_map(|program| Some((program, program.source.amended_spirv().unwrap()?)))
        .collect();
    assert!(amended.len() > 20);
    for (program, words) in amended {
        std::fs::write(&file, bytemuck::cast_slice(&words)).unwrap();
        let mut validator = std::process::Command::new("spirv-val");
        let output = validator.args(["--target-env", "vulkan1.3"]).arg(file.path()).output().unwrap();
        assert!(
            output.status.success(),
            "{}: {}",
            program.source.path,
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
