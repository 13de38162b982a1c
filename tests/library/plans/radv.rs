//! Compiles an RDNA3's kernels with RADV, Mesa's driver for AMD, which needs no GPU for that. None of them runs.

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use rayon::prelude::*;
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use wgsparse::attention::{Attention, AttentionConfig};
use wgsparse::{Context, DType, KernelPlan, Tier};
use wgsparse_bench::measure::selection::Request;
use wgsparse_bench::measure::suite::Preset;
use wgsparse_bench::suites::SUITES;
use wgsparse_gpu::with;

use super::kernels::{all_kernels, parse};
use super::verdicts::{compile, helper, read, reports};
use crate::support::Vendor;

/// The chip of the Radeon RX 7900.
const FAMILY: &str = "navi31";
const HEAD_SIZES: [usize; 5] = [64, 96, 128, 192, 256];

/// A kernel, and the first case that has it.
type Kernel = (KernelPlan, String);

#[derive(Deserialize)]
struct Statistics {
    version: String,
    #[serde(rename = "VGPRs")]
    vgprs: usize,
    #[serde(rename = "SGPRs")]
    sgprs: usize,
    #[serde(rename = "Spilled VGPRs")]
    spilled_vgprs: usize,
    #[serde(rename = "Spilled SGPRs")]
    spilled_sgprs: usize,
    #[serde(rename = "Scratch size")]
    scratch_bytes: usize,
    #[serde(rename = "LDS size")]
    shared_bytes: usize,
    #[serde(rename = "Subgroups per SIMD")]
    occupancy: usize,
}

impl Statistics {
    /// To memory. Scalar registers spill to the lanes of a vector register, which needs no scratch memory.
    fn spills(&self) -> bool {
        self.spilled_vgprs + self.scratch_bytes > 0
    }
}

struct Row<'a> {
    kernel: &'a Kernel,
    statistics: Statistics,
}

const HEADER: &str = "VGPRs\tSGPRs\tspilled VGPRs\tspilled SGPRs\tscratch bytes\tshared bytes\tsubgroups per SIMD\tkernel\ttile\tfirst case";

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Statistics {
            vgprs,
            sgprs,
            spilled_vgprs,
            spilled_sgprs,
            scratch_bytes,
            shared_bytes,
            occupancy,
            ..
        } = self.statistics;
        let (KernelPlan { name, tile, .. }, case) = self.kernel;
        write!(f, "{vgprs}\t{sgprs}\t{spilled_vgprs}\t{spilled_sgprs}\t{scratch_bytes}\t{shared_bytes}\t")?;
        write!(f, "{occupancy}\t{name}\t{tile}\t{case}")
    }
}

/// What the driver is handed: our amended SPIR-V, or what wgpu's Vulkan back end writes of a trusted module.
fn spirv(kernel: &KernelPlan) -> Vec<u8> {
    let words = kernel.spirv().unwrap().unwrap_or_else(|| {
        let (module, info) = parse(kernel.source.path, kernel.wgsl());
        let unchecked = BoundsCheckPolicy::Unchecked;
        let options = spv::Options {
            lang_version: (1, 6),
            flags: spv::WriterFlags::LABEL_VARYINGS | spv::WriterFlags::FORCE_POINT_SIZE,
            bounds_check_policies: BoundsCheckPolicies {
                index: unchecked,
                buffer: unchecked,
                image_load: unchecked,
                binding_array: unchecked,
            },
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: false,
            emit_int_div_checks: false,
            ..Default::default()
        };
        let entry =
            spv::PipelineOptions { shader_stage: naga::ShaderStage::Compute, entry_point: "main".into() };
        spv::write_vec(&module, &info, &options, Some(&entry)).unwrap()
    });
    bytemuck::cast_slice(&words).to_vec()
}

fn manifest() -> PathBuf {
    std::env::var_os("WGSPARSE_TEST_RADV").expect("WGSPARSE_TEST_RADV names RADV's manifest").into()
}

/// A line of JSON for each shader.
fn radv(shaders: &[(&str, &[u8])]) -> Result<Vec<String>, String> {
    let mut python = Command::new("python3");
    python.env("VK_DRIVER_FILES", manifest()).env("VK_ICD_FILENAMES", manifest());
    python.env("RADV_FORCE_FAMILY", FAMILY).env("MESA_SHADER_CACHE_DISABLE", "true");
    Ok(compile(python, "radv.py", shaders)?.lines().map(String::from).collect())
}

fn compiled(kernels: &[Kernel]) -> Vec<Row<'_>> {
    let shaders: Vec<_> = kernels.par_iter().map(|(kernel, _)| (kernel.source.path, spirv(kernel))).collect();
    let identity = (FAMILY, read(manifest().with_file_name("libvulkan_radeon.so")), read(helper("radv.py")));
    let rows = kernels.iter().zip(reports("RADV", identity, radv, &shaders));
    rows.map(|(kernel, line)| Row { kernel, statistics: serde_json::from_str(&line).expect(&line) }).collect()
}

/// Every suite's full workloads, in their own types and in f16, which alone has matrix units there.
fn full_workloads(context: &Context) -> Vec<Kernel> {
    let in_f16 = Request { dimensions: [("dtype".into(), vec!["f16".into()])].into(), ..Request::default() };
    let mut cases: Vec<_> = [Request::default(), in_f16]
        .iter()
        .flat_map(|request| request.select(SUITES, Preset::Full, 0).unwrap())
        .collect();
    let mut seen = HashSet::new();
    cases.retain(|selected| seen.insert(selected.title()));
    let planned = cases.par_iter().flat_map_iter(|selected| {
        let case = (selected.suite.case)(&selected.dimensions, 0).unwrap();
        selected.variants.iter().flat_map(move |variant| {
            let title = format!("{} {variant}", selected.title());
            let plan = case.plan(context, variant).expect(&title);
            plan.into_iter().flat_map(|plan| plan.kernels).map(move |kernel| (kernel, title.clone()))
        })
    });
    planned.collect()
}

/// The registers grow with the head size, of which the suite has few, and with the options.
fn attention_by_head_size(context: &Context) -> Vec<Kernel> {
    let mut kernels = Vec::new();
    for (dtype, head_size) in DType::FLOATS.into_iter().flat_map(|dtype| HEAD_SIZES.map(|size| (dtype, size)))
    {
        for (queries, has_options) in [(1, false), (32, true), (2048, false)] {
            let mut config = training(dtype, queries, head_size);
            if has_options {
                (config.softcap, config.mask, config.has_sinks) = (Some(50.0), Some([1, 8]), true);
            }
            let title =
                format!("attention d={head_size} dtype={dtype} options={has_options} queries={queries}");
            let plan = Attention::inspect(context, &config).unwrap();
            kernels.extend(plan.kernels.into_iter().map(|kernel| (kernel, title.clone())));
        }
    }
    kernels
}

fn training(dtype: DType, queries: usize, head_size: usize) -> AttentionConfig {
    let config = AttentionConfig::new(dtype, [1, 8, queries, head_size], [8, 2048]);
    with!(config, causal = true, backward = true)
}

fn table<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> String {
    rows.into_iter().fold(format!("{HEADER}\n"), |text, row| text + &format!("{row}\n"))
}

fn summary(rows: &[Row]) -> String {
    let count = |is: fn(&&Row) -> bool| rows.iter().filter(is).count();
    format!(
        "RADV of Mesa {} compiles {} kernels for {FAMILY}, {} of them on matrix units, in at most {} VGPRs; \
         {} spill to memory, and {} keep some SGPRs in VGPRs",
        rows[0].statistics.version,
        rows.len(),
        count(|row| row.kernel.0.tier == Tier::Matrix),
        rows.iter().map(|row| row.statistics.vgprs).max().unwrap(),
        count(|row| row.statistics.spills()),
        count(|row| row.statistics.spilled_sgprs > 0),
    )
}

#[test]
#[ignore = "needs the RADV that scripts/test.sh --all installs"]
fn needs_radv_to_compile_every_kernel_of_an_rdna3_without_spills() {
    let context = Vendor::amd_rdna3().planning_context();
    let mut kernels = [full_workloads(&context), attention_by_head_size(&context)].concat();
    for dtype in DType::FLOATS {
        kernels.extend(
            all_kernels(&context, dtype).into_iter().map(|kernel| (kernel, format!("dtype={dtype}"))),
        );
    }
    let mut seen = HashSet::new();
    kernels.retain(|(kernel, _)| seen.insert(Arc::clone(&kernel.source)));
    assert!(kernels.iter().filter(|(kernel, _)| kernel.tier == Tier::Matrix).count() > 100);

    let mut rows = compiled(&kernels);
    rows.sort_by_key(|row| Reverse((row.statistics.spilled_vgprs, row.statistics.vgprs)));
    // scripts/test.sh shows its first line.
    let report = std::env::current_exe().unwrap().parent().unwrap().with_file_name("radv.tsv");
    std::fs::write(report, format!("{}\n{}", summary(&rows), table(&rows))).unwrap();
    let spilling: Vec<_> = rows.iter().filter(|row| row.statistics.spills()).collect();
    assert!(spilling.is_empty(), "these kernels spill:\n{}", table(spilling));
}

#[test]
#[ignore = "needs the RADV that scripts/test.sh --all installs"]
fn needs_radv_to_show_that_attention_would_spill_without_saving_registers() {
    let context = Vendor::amd_rdna3().planning_context();
    for (dtype, queries) in [(DType::F16, 2048), (DType::F32, 1)] {
        let config = training(dtype, queries, 128);
        let decisions = Attention::inspect(&context, &config).unwrap().decisions;
        let dq = decisions.iter().find(|decision| decision.class.starts_with("attention dq")).unwrap();
        let usual = context.with_choice(&dq.class, &dq.chosen.replace(", saving registers", ""));
        let kernels = Attention::inspect(&usual, &config).unwrap().kernels;
        let kernel = kernels.iter().find(|kernel| kernel.name == "attention dq").unwrap();
        let lines = radv(&[(kernel.source.path, &spirv(kernel))]).unwrap();
        assert!(serde_json::from_str::<Statistics>(&lines[0]).unwrap().spills(), "{kernel}");
    }
}
