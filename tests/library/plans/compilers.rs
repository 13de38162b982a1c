//! Gives the shaders to compilers that are not naga: Tint, DXC, and clang in place of Metal's.

use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use rayon::prelude::*;
use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;
use std::process::Command;
use std::sync::Arc;
use wgsparse_gpu::{DType, Source, Tier};

use super::kernels::{all_kernels, kernels_of, parse};
use super::verdicts::{compile, helper, read, reports, run};
use super::workloads::PLANNED;
use crate::support::Vendor;

/// Each template's path and text, in a fixed order.
fn texts(kernels: &HashSet<Arc<Source>>) -> Vec<(&str, &str)> {
    BTreeSet::from_iter(kernels.iter().map(|source| (source.path, &*source.wgsl))).into_iter().collect()
}

/// `compiler` tells how many shaders it has compiled.
fn assert_compiles(
    name: &str,
    identity: impl Hash,
    compiler: impl Sync + Fn(&[(&str, &str)]) -> Result<String, String>,
    shaders: &[(&str, impl AsRef<str>)],
) {
    let without_reports =
        |part: &[(&str, &str)]| Ok(vec![String::new(); compiler(part)?.trim().parse().unwrap()]);
    // This file has the compilers' flags.
    reports(name, (identity, include_str!("compilers.rs")), without_reports, shaders);
}

/// Each shader in another language.
fn translated<'a>(
    shaders: &[(&'a str, &str)],
    translate: fn(&str, &str) -> String,
) -> Vec<(&'a str, String)> {
    shaders.par_iter().map(|(path, wgsl)| (*path, translate(path, wgsl))).collect()
}

fn tint(shaders: &[(&str, &str)]) -> Result<String, String> {
    compile(Command::new("node"), "tint.js", shaders)
}

fn tint_identity() -> impl Hash {
    ["tint.js", "../../node_modules/webgpu/package.json"].map(|name| read(helper(name)))
}

#[test]
#[ignore = "needs the Node.js packages that scripts/test.sh --all installs"]
fn needs_tint_to_accept_every_portable_shader() {
    let [.., webgpu] = &*PLANNED;
    let mut all = webgpu.kernels.clone();
    let held_to_tier = DType::FLOATS.into_iter().flat_map(|dtype| kernels_of(Tier::Portable, dtype, false));
    all.extend(held_to_tier.map(|kernel| kernel.source));
    let shaders = texts(&all);
    assert_compiles("Tint", tint_identity(), tint, &shaders);

    let (path, gelu) = shaders.iter().find(|(path, _)| *path == "gelu_sparse/fused.wgsl").unwrap();
    let careless = gelu.replace("workgroupUniformLoad(&partial_sums)", "partial_sums");
    assert!(tint(&[(path, &careless)]).unwrap_err().contains("uniform control flow"));
}

#[test]
#[ignore = "needs the Node.js packages that scripts/test.sh --all installs"]
fn needs_tint_to_accept_every_subgroup_shader_of_a_browser() {
    let [.., any_size, _] = &*PLANNED;
    let mut all = any_size.kernels.clone();
    // A known size takes other branches of the templates.
    let one_size = Vendor::webgpu_with_subgroups([32, 32]).planning_context();
    all.extend(all_kernels(&one_size, DType::F16).into_iter().map(|kernel| kernel.source));
    let mut shaders = texts(&all);
    shaders.retain(|(_, wgsl)| wgsl.contains("@builtin(subgroup_"));
    assert!(shaders.iter().any(|(path, _)| *path == "moe/few_gate_up.wgsl"));
    assert_compiles("Tint-with-subgroups", tint_identity(), tint, &shaders);

    let (path, gelu) = shaders.iter().find(|(path, _)| *path == "gelu_sparse/fused.wgsl").unwrap();
    let careless = gelu.replace("workgroupUniformLoad(&total_sum)", "total");
    assert!(tint(&[(path, &careless)]).unwrap_err().contains("uniform control flow"));
}

/// As wgpu's Metal back end writes a trusted module.
fn to_msl(path: &str, wgsl: &str) -> String {
    let (module, info) = parse(path, wgsl);
    let unchecked = BoundsCheckPolicy::Unchecked;
    let options = msl::Options {
        lang_version: (3, 0),
        bounds_check_policies: BoundsCheckPolicies {
            index: unchecked,
            buffer: unchecked,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    msl::write_string(&module, &info, &options, &Default::default()).unwrap().0
}

fn clang(msl: &str, flags: &[&str]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, msl).unwrap();
    let mut command = Command::new("clang");
    command.args([
        "-x",
        "c++",
        "-std=c++17",
        "-nostdinc",
        "-fdeclspec",
        // Metal has no double, so its `1.0` is a float.
        "-cl-single-precision-constant",
        "-Wno-unknown-attributes",
        "-Wno-user-defined-literals",
        "-ferror-limit=3",
        "-I",
    ]);
    run(command.arg(helper("metal")).args(flags).arg(file.path()))
}

fn type_check(shaders: &[(&str, &str)]) -> Result<String, String> {
    for (path, msl) in shaders {
        clang(msl, &["-fsyntax-only"]).map_err(|errors| format!("{path}: {errors}"))?;
    }
    Ok(shaders.len().to_string())
}

#[test]
#[ignore = "needs the clang that scripts/test.sh --all installs"]
fn needs_clang_to_type_check_the_msl_of_an_apple_gpu() {
    let shaders = texts(&PLANNED[0].kernels);
    assert!(shaders.iter().filter(|(_, wgsl)| wgsl.contains("coopLoad")).count() > 30);
    let version = run(Command::new("clang").arg("--version")).unwrap();
    let headers = ["metal/metal_stdlib", "metal/simd/simd.h"].map(|name| read(helper(name)));
    assert_compiles("clang", (version, headers), type_check, &translated(&shaders, to_msl));

    let (path, peak) = shaders.iter().find(|(path, _)| *path == "peaks/matrix.wgsl").unwrap();
    let from_vectors =
        peak.replace("(&smem[", "(&vectors[") + "var<workgroup> vectors: array<vec4<f16>, 999>;";
    assert!(type_check(&[(path, &to_msl(path, &from_vectors))]).unwrap_err().contains("NagaCooperativeLoad"));
}

#[test]
#[ignore = "needs the clang that scripts/test.sh --all installs"]
fn needs_clang_to_find_no_constant_infinity_in_a_softmax() {
    let has_infinity = |path: &str, wgsl: &str| {
        let code = clang(&to_msl(path, wgsl), &["-O1", "-S", "-emit-llvm", "-o", "-"]).unwrap();
        // LLVM prints a float's infinities as those of a double.
        code.contains("FF0000000000000")
    };
    let mut shaders = texts(&PLANNED[0].kernels);
    let mut seen = BTreeSet::new();
    shaders.retain(|(path, wgsl)| path.contains("softmax") && wgsl.matches("minus_infinity()").count() > 1);
    shaders.retain(|(path, _)| seen.insert(*path));
    assert_eq!(shaders.len(), 3);
    for (path, wgsl) in shaders {
        assert!(!has_infinity(path, wgsl), "{path}");
        assert!(has_infinity(path, &wgsl.replace(" | hidden_zero()", "")), "{path}");
    }
}

fn to_hlsl(path: &str, wgsl: &str) -> String {
    let (module, info) = parse(path, wgsl);
    let options = hlsl::Options {
        shader_model: hlsl::ShaderModel::V6_0,
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        restrict_indexing: false,
        ..Default::default()
    };
    let mut text = String::new();
    hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None).unwrap();
    text
}

fn dxc(shaders: &[(&str, &str)]) -> Result<String, String> {
    compile(Command::new("python3"), "dxc.py", shaders)
}

#[test]
#[ignore = "needs the DXC that scripts/test.sh --all installs"]
fn needs_dxc_to_compile_the_hlsl_of_every_kernel() {
    let plans = [(Tier::Portable, DType::F32), (Tier::Subgroup, DType::F16), (Tier::Subgroup, DType::Bf16)];
    let all = plans.into_iter().flat_map(|(tier, dtype)| kernels_of(tier, dtype, false));
    let all = all.map(|kernel| kernel.source).collect();
    let library = std::env::var("WGSPARSE_TEST_DXC").expect("WGSPARSE_TEST_DXC names libdxcompiler.so");
    let identity = [read(library), read(helper("dxc.py"))];
    assert_compiles("DXC", identity, dxc, &translated(&texts(&all), to_hlsl));

    let too_wide = to_hlsl("too wide", "@compute @workgroup_size(2048) fn main() {}");
    assert!(dxc(&[("too wide", &too_wide)]).unwrap_err().contains("2048"));
}
