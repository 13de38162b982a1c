//! Gives the shaders to compilers that are not naga: Tint, DXC, and clang in place of Metal's.

use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use rayon::prelude::*;
use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use wgsparse_gpu::{DType, Source, Tier};

use super::kernels::{kernels_of, parse};
use super::workloads::PLANNED;

fn helper(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compilers").join(name)
}

fn read(path: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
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

/// Gives the compiler the shaders that `record` does not list as accepted, and lists those that it accepts.
/// `identity` is all that a verdict depends on besides the shader's text. Tells how many verdicts were reused.
fn compile_changed(
    record: &Path,
    identity: impl Hash,
    compiler: impl Sync + Fn(&[(&str, &str)]) -> Result<String, String>,
    shaders: &[(&str, impl AsRef<str>)],
) -> Result<usize, String> {
    let identity = hash(identity);
    let key = |(_, text): &(&str, &str)| format!("{:016x}", hash((identity, text)));
    let earlier = std::fs::read_to_string(record).unwrap_or_default();
    let earlier: HashSet<_> = earlier.lines().collect();
    let (reused, changed): (Vec<_>, Vec<_>) = shaders
        .iter()
        .map(|(path, text)| (*path, text.as_ref()))
        .partition(|shader| earlier.contains(&*key(shader)));
    let accept = |part| {
        assert_eq!(compiler(part)?.trim().parse(), Ok(part.len()));
        Ok(part)
    };
    let verdicts: Vec<Result<&[_], String>> = changed.par_chunks(25).map(accept).collect();
    let accepted = reused.iter().chain(verdicts.iter().flatten().copied().flatten());
    std::fs::write(record, accepted.map(key).collect::<Vec<_>>().join("\n")).unwrap();
    verdicts.into_iter().try_for_each(|verdict| verdict.map(drop)).map(|()| reused.len())
}

/// Keeps its record in cargo's target directory.
fn assert_compiles(
    name: &str,
    identity: impl Hash,
    compiler: impl Sync + Fn(&[(&str, &str)]) -> Result<String, String>,
    shaders: &[(&str, impl AsRef<str>)],
) {
    let record = std::env::current_exe().unwrap().with_file_name(format!("accepted-by-{name}.txt"));
    // This file has the compilers' flags.
    let identity = (identity, include_str!("compilers.rs"));
    let reused =
        compile_changed(&record, identity, compiler, shaders).unwrap_or_else(|refusals| panic!("{refusals}"));
    println!("note: {name} accepts {} shaders; {reused} of these verdicts were reused", shaders.len());
}

#[test]
fn only_the_same_compilers_acceptance_of_the_same_text_is_reused() {
    let record = tempfile::NamedTempFile::new().unwrap();
    let compiler = |shaders: &[(&str, &str)]| match shaders.iter().find(|(_, text)| *text == "bad") {
        Some((path, _)) => Err(path.to_string()),
        None => Ok(shaders.len().to_string()),
    };
    let reused = |version: u32, second: &str| {
        compile_changed(record.path(), version, compiler, &[("first", "good"), ("second", second)])
    };
    assert_eq!([reused(1, "a"), reused(1, "a"), reused(1, "b"), reused(2, "b")], [0, 2, 1, 0].map(Ok));
    assert_eq!([reused(2, "bad"), reused(2, "bad")], ["second"; 2].map(|path| Err(path.into())));
}

/// Each shader in another language.
fn translated<'a>(
    shaders: &[(&'a str, &str)],
    translate: fn(&str, &str) -> String,
) -> Vec<(&'a str, String)> {
    shaders.par_iter().map(|(path, wgsl)| (*path, translate(path, wgsl))).collect()
}

fn tint(shaders: &[(&str, &str)]) -> Result<String, String> {
    compile("node", "tint.js", shaders)
}

#[test]
#[ignore = "needs the Node.js packages that scripts/test.sh --all installs"]
fn needs_tint_to_accept_every_portable_shader() {
    let [.., webgpu] = &*PLANNED;
    let mut all = webgpu.kernels.clone();
    let held_to_tier = DType::FLOATS.into_iter().flat_map(|dtype| kernels_of(Tier::Portable, dtype, false));
    all.extend(held_to_tier.map(|kernel| kernel.source));
    let shaders = texts(&all);
    let identity = ["tint.js", "../../node_modules/webgpu/package.json"].map(|name| read(helper(name)));
    assert_compiles("Tint", identity, tint, &shaders);

    let (path, gelu) = shaders.iter().find(|(path, _)| *path == "gelu_sparse/fused.wgsl").unwrap();
    let careless = gelu.replace("workgroupUniformLoad(&partial_sums)", "partial_sums");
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
    compile("python3", "dxc.py", shaders)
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
