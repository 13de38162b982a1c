use wgsparse::{DType, HostTensor};

use crate::support::{Sandbox, random};

#[test]
fn the_bias_and_the_residual_are_added_to_the_product() {
    let sandbox = Sandbox::new();
    let tensor = |shape: &[usize], values: &[f32]| HostTensor::from_f32(DType::F16, shape, values).unwrap();
    let (x, w) =
        (tensor(&[2, 1, 2], &[1.0, 2.0, 3.0, 4.0]), tensor(&[3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, 1.0]));
    sandbox.write("in", &[("x", &x), ("w", &w)]);
    sandbox.write("bias", &[("bias", &tensor(&[3], &[10.0, 20.0, 30.0]))]);
    sandbox.write("residual", &[("residual", &tensor(&[2, 1, 3], &[0.5, 0.5, 0.5, 100.0, 100.0, 100.0]))]);
    for (inputs, y) in [
        ("in", [1.0, 2.0, 3.0, 3.0, 4.0, 7.0]),
        ("in bias", [11.0, 22.0, 33.0, 13.0, 24.0, 37.0]),
        ("in bias residual", [11.5, 22.5, 33.5, 113.0, 124.0, 137.0]),
    ] {
        for how in ["--reference", ""] {
            let outputs = sandbox.run(&format!("linear --input {inputs} {how}"));
            assert_eq!(
                (outputs["y"].shape(), outputs["y"].to_f32()),
                (&[2, 1, 3][..], y.into()),
                "{inputs} {how}"
            );
        }
    }
}

#[test]
fn bad_input_is_named() {
    let (sandbox, floats) = (Sandbox::new(), |shape: &[usize]| random(DType::F32, shape, 0));
    sandbox.write("in", &[("x", &floats(&[4, 6])), ("w", &floats(&[3, 6]))]);
    sandbox
        .write("bad", &[("transposed", &floats(&[6, 3])), ("long", &floats(&[4])), ("scalar", &floats(&[]))]);
    for (argument, parts) in [
        ("w=bad:transposed", &["`w`", "rows of 3", "rows of 6"][..]),
        ("w=bad:long", &["`w`", "[N, K]"]),
        ("x=bad:scalar", &["`x`", "scalar"]),
        ("bias=bad:long", &["`bias`", "[3]"]),
        ("residual=bad:transposed", &["`residual`", "[4, 3]"]),
    ] {
        for how in ["--reference", ""] {
            sandbox.fails(1, &format!("run linear --output out --input in {argument} {how}"), parts);
        }
    }
}
