use wgsparse::{DType, HostTensor};

use crate::support::{self, Sandbox, random};

/// A 3 × 4 pattern, the operands of all three operators, and their gradients.
fn sandbox_with(indptr: &[i32], indices: &[i32]) -> Sandbox {
    let sandbox = Sandbox::new();
    let [indptr, indices] = [indptr, indices].map(support::indices);
    let (a, b) = (random(DType::F32, &[2, 3, 9], 0), random(DType::F32, &[2, 4, 9], 1));
    let [values, gradient] = [2, 3].map(|seed| random(DType::F32, &[2, 5], seed));
    sandbox.write(
        "in",
        &[("indptr", &indptr), ("indices", &indices), ("a", &a), ("b", &b), ("values", &values)],
    );
    sandbox.write("gradients", &[("dvalues", &gradient), ("dy", &gradient), ("dc", &a)]);
    sandbox
}

#[test]
fn operators_and_gradients_match_the_reference() {
    let sandbox = sandbox_with(&[0, 2, 2, 5], &[3, 1, 0, 1, 2]);
    for (operator, forward, all) in [
        ("csr-sddmm", "values", &["da", "db", "values"][..]),
        ("csr-spmm", "c", &["c", "db", "dvalues"]),
        ("csr-softmax", "y", &["dvalues", "y"]),
    ] {
        assert!(sandbox.run(&format!("{operator} --input in")).keys().eq([forward]));
        assert!(
            sandbox.run_beside_reference(&format!("{operator} --input in gradients"), 2e-5).keys().eq(all)
        );
    }
}

#[test]
fn a_softmax_gradient_does_not_pass_through_the_subnormals_of_f16() {
    // The second entry of y is 3e-7, or five of f16's least steps.
    let [values, dy] =
        [[0.0, -15.0], [0.0, 1000.0]].map(|row| HostTensor::from_f32(DType::F16, &[2], &row).unwrap());
    let [indptr, indices] = [[0, 2], [0, 1]].map(|list| support::indices(&list));
    let sandbox = Sandbox::new();
    sandbox.write("in", &[("indptr", &indptr), ("indices", &indices), ("values", &values), ("dy", &dy)]);
    let gradient = &sandbox.run("csr-softmax --input in")["dvalues"];
    assert_eq!(gradient.dtype(), DType::F16);
    assert!((gradient.to_f32()[1] / (1000.0 * (-15f32).exp()) - 1.0).abs() < 1e-3);
}

#[test]
fn a_bad_pattern_is_named() {
    for (operator, indptr, indices, parts) in [
        ("csr-softmax", &[0, 3, 2, 5][..], &[3, 1, 0, 1, 2][..], &["`indptr`", "entry 2 falls"][..]),
        ("csr-spmm", &[0, 2, 2, 5], &[3, 1, 4, 1, 2], &["`indices`", "entry 2 is 4"]),
        ("csr-spmm", &[0, 2, 2, 4], &[3, 1, 0, 1], &["`values`", "[2, 4]"]),
        ("csr-sddmm", &[0, 2, 5], &[3, 1, 0, 1, 2], &["`indptr`", "2 rows", "`a` has 3"]),
    ] {
        let sandbox = sandbox_with(indptr, indices);
        sandbox.fails(1, &format!("run {operator} --input in --output out.safetensors"), parts);
        assert!(!sandbox.path("out.safetensors").exists());
    }
}
