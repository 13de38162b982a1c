//! Translates every shader for the back ends that the tests cannot run. No kernel is compiled or launched.

use naga::back::{hlsl, msl, spv};
use wgsparse::{DType, KernelPlan, Tier};

use super::kernels::{kernels_of, parse};

fn translate(kernel: &KernelPlan) -> Result<(), Box<dyn std::error::Error>> {
    let (module, info) = parse(kernel.source.path, kernel.wgsl());
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 6), ..Default::default() }, None)?;
    let options = msl::Options { lang_version: (3, 0), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &options, &Default::default())?;
    translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    if kernel.tier == Tier::Portable {
        let (mut text, options, entries) = (String::new(), Default::default(), Default::default());
        let translated = hlsl::Writer::new(&mut text, &options, &entries).write(&module, &info, None)?;
        translated.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    }
    Ok(())
}

#[test]
fn portable_shaders_translate_to_spirv_msl_and_hlsl() {
    for kernel in DType::FLOATS.into_iter().flat_map(|dtype| kernels_of(Tier::Portable, dtype, false)) {
        assert_eq!(kernel.tier, Tier::Portable, "{}", kernel.source.path);
        translate(&kernel).unwrap_or_else(|error| panic!("{}: {error}", kernel.source.path));
    }
}

#[test]
fn matrix_shaders_translate_to_spirv_and_msl() {
    let kernels = kernels_of(Tier::Matrix, DType::F16, false);
    assert!(kernels.iter().filter(|kernel| kernel.tier == Tier::Matrix).count() > 10);
    for kernel in kernels {
        translate(&kernel).unwrap_or_else(|error| panic!("{}: {error}", kernel.source.path));
    }
}

#[test]
#[ignore = "needs the spirv-val that scripts/test.sh --all installs"]
fn needs_spirv_val_to_accept_the_amended_bf16_and_f16_shaders() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let kernels = [DType::Bf16, DType::F16].map(|dtype| kernels_of(Tier::Matrix, dtype, true)).concat();
    let amended: Vec<_> =
        kernels.iter().filter_map(|kernel| Some((kernel, kernel.spirv().unwrap()?))).collect();
    assert!(amended.len() > 20);
    for (kernel, words) in amended {
        std::fs::write(&file, bytemuck::cast_slice(&words)).unwrap();
        let mut validator = std::process::Command::new("spirv-val");
        let output = validator.args(["--target-env", "vulkan1.3"]).arg(file.path()).output().unwrap();
        assert!(
            output.status.success(),
            "{}: {}",
            kernel.source.path,
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
