//! Gives the shaders to compilers that are not naga: Tint, DXC, and clang in place of Metal's.

use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use rayon::prelude::*;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::source::parse;
use super::translation_tests::programs;
use super::vendor_tests::PLANNED;
use super::{Source, Tier};
use crate::DType;

fn helper(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compilers").join(name)
}

/// Its standard output, or all that it said if it failed.
fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stdout) + &text(&output.stderr))
    }
}

/// Each template's path and text, in a fixed order.
fn texts(kernels: &HashSet<Arc<Source>>) -> Vec<(&str, &str)> {
    BTreeSet::from_iter(kernels.iter().map(|source| (source.path, &*source.wgsl))).into_iter().collect()
}

/// Gives the shaders as a directory of files to a script, which prints how many it compiled.
fn compile(interpreter: &str, script: &str, shaders: &[(&str, impl AsRef<[u8]>)]) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (number, (path, text)) in shaders.iter().enumerate() {
        std::fs::write(directory.path().join(format!("{number}-{}", path.replace('/', "-"))), text).unwrap();
    }
    run(Command::new(interpreter).arg(helper(script)).arg(directory.path()))
}

fn assert_compiles(
    compiler: impl Sync + Fn(&[(&str, &str)]) -> Result<String, String>,
    shaders: &[(&str, &str)],
) {
    let accepted = |part: &[_]| compiler(part).unwrap_or_else(|refusals| panic!("{refusals}"));
    let counts = shaders.par_chunks(25).map(|part| accepted(part).trim().parse::<usize>().unwrap());
    assert_eq!(counts.sum::<usize>(), shaders.len());
}

fn tint(shaders: &[(&str, &str)]) -> Result<String, String> {
    compile("node", "tint.js", shaders)
}

#[test]
#[ignore = "needs the Node.js packages that scripts/test.sh installs"]
fn needs_tint_to_accept_every_portable_shader() {
    let [.., webgpu] = &*PLANNED;
    let mut all = webgpu.kernels.clone();
    let held_to_tier = DType::FLOATS.into_iter().flat_map(|dtype| programs(Tier::Portable, dtype, false));
    all.extend(held_to_tier.map(|program| Arc::clone(&program.source)));
    let shaders = texts(&all);
    assert_compiles(tint, &shaders);

    let (path, gelu) = shaders.iter().find(|(path, _)| *path == "gelu/fused.wgsl").unwrap();
    let careless = gelu.replace("workgroupUniformLoad(&partial_sums)", "partial_sums");
    assert!(tint(&[(path, &careless)]).unwrap_err().contains("uniform control flow"));
}

/// As wgpu's Metal back end writes a trusted module.
fn to_msl(path: &str, wgsl: &str) -> String {
    let (module, info) = parse(path, wgsl).unwrap();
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

fn clang(path: &str, wgsl: &str, flags: &[&str]) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, to_msl(path, wgsl)).unwrap();
    let mut command = Command::new("clang");
    command.args([
        "-x",
        "c++",
        "-std=c++17",
        "-nostdinc",
        "-fdeclspec",
        "-Wno-unknown-attributes",
        "-Wno-user-defined-literals",
        "-ferror-limit=3",
        "-I",
    ]);
    run(command.arg(helper("metal")).args(flags).arg(file.path()))
}

#[test]
#[ignore = "needs the clang that scripts/test.sh installs"]
fn needs_clang_to_type_check_the_msl_of_an_apple_gpu() {
    let shaders = texts(&PLANNED[0].kernels);
    assert!(shaders.iter().filter(|(_, wgsl)| wgsl.contains("coopLoad")).count() > 30);
    shaders.par_iter().for_each(|(path, wgsl)| {
        clang(path, wgsl, &["-fsyntax-only"]).unwrap_or_else(|errors| panic!("{path}: {errors}"));
    });

    let (path, peak) = shaders.iter().find(|(path, _)| *path == "support/peak_matrix.wgsl").unwrap();
    let from_vectors =
        peak.replace("(&stage[", "(&vectors[") + "var<workgroup> vectors: array<vec4<f16>, 999>;";
    assert!(clang(path, &from_vectors, &["-fsyntax-only"]).unwrap_err().contains("NagaCooperativeLoad"));
}

#[test]
#[ignore = "needs the clang that scripts/test.sh installs"]
fn needs_clang_to_find_no_constant_infinity_in_a_softmax() {
    let has_infinity = |path: &str, wgsl: &str| {
        let code = clang(path, wgsl, &["-O1", "-S", "-emit-llvm", "-o", "-"]).unwrap();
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
    let (module, info) = parse(path, wgsl).unwrap();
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
    let translated: Vec<_> = shaders.iter().map(|(path, wgsl)| (*path, to_hlsl(path, wgsl))).collect();
    compile("python3", "dxc.py", &translated)
}

#[test]
#[ignore = "needs the DXC that scripts/test.sh installs"]
fn needs_dxc_to_compile_the_hlsl_of_every_kernel() {
    let plans = [(Tier::Portable, DType::F32), (Tier::Subgroup, DType::F16), (Tier::Subgroup, DType::Bf16)];
    let all = plans.into_iter().flat_map(|(tier, dtype)| programs(tier, dtype, false));
    let all = all.map(|program| Arc::clone(&program.source)).collect();
    assert_compiles(dxc, &texts(&all));
    assert!(
        dxc(&[("too wide", "@compute @workgroup_size(2048) fn main() {}")]).unwrap_err().contains("2048")
    );
}
