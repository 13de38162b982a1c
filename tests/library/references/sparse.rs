//! The sparse references, against dense products and finite differences.

use wgsparse::blocksparse::{Layout, MatmulConfig, Mode, SoftmaxConfig};
use wgsparse::csr::Pattern;
use wgsparse_gpu::{DType, HostTensor, with};
use wgsparse_reference::{Expected, SparseProduct, SparseSoftmax, dense, dot};

use crate::support::random;

fn layout() -> Layout {
    Layout::from_mask(16, [2, 2, 3], &[1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 1].map(|stored| stored == 1)).unwrap()
}

fn products() -> impl Iterator<Item = (MatmulConfig, [HostTensor; 3])> {
    Mode::ALL.iter().flat_map(|&mode| (0..4).map(move |bits| (mode, bits))).map(|(mode, bits)| {
        let (trans_a, trans_b) = (bits & 1 != 0, bits & 2 != 0);
        let config = with!(MatmulConfig::new(DType::F32, mode, &layout(), 5), batch = 2, trans_a, trans_b);
        let tensors = [0, 1, 2].map(|role| random(DType::F32, &config.shapes()[role], role as u32));
        (config, tensors)
    })
}

/// Holds `gradient` against the slope of Σ f(x)·upstream along a random direction.
#[track_caller]
pub(super) fn assert_gradient(
    x: &HostTensor,
    upstream: &HostTensor,
    gradient: &Expected,
    f: impl Fn(&HostTensor) -> Expected,
) {
    const STEP: f64 = 1e-2;
    let direction = random(DType::F32, x.shape(), 99).to_f64();
    let loss = |step: f64| {
        let moved: Vec<f64> = x.to_f64().iter().zip(&direction).map(|(x, d)| x + step * d).collect();
        let output = f(&HostTensor::from_f64(DType::F32, x.shape(), &moved).unwrap()).evaluate().unwrap();
        dot(&output.to_f64(), &upstream.to_f64()).0
    };
    let slope = (loss(STEP) - loss(-STEP)) / (2.0 * STEP);
    let (claimed, size) = dot(&gradient.evaluate().unwrap().to_f64(), &direction);
    assert!(
        size > 0.0 && (slope - claimed).abs() < 1e-4 * size,
        "{}: {claimed} is not {slope}",
        gradient.name()
    );
}

#[test]
fn block_products_are_dense_products_of_the_masked_operands() {
    for (config, [a, b, _]) in products() {
        let layout = &config.layout;
        let spread = |tensor: &HostTensor, mode| {
            if config.mode == mode { layout.unpack(tensor).unwrap() } else { tensor.clone() }
        };
        let full =
            dense::product(&spread(&a, Mode::Dsd), &spread(&b, Mode::Dds), config.trans_a, config.trans_b);
        let full = full.evaluate().unwrap();
        let wanted = if config.mode == Mode::Sdd { layout.pack(&full).unwrap() } else { full };
        let c = SparseProduct::blocksparse(&config, &a, &b).result("c").evaluate().unwrap();
        assert_eq!(c.shape(), wanted.shape());
        assert!(
            c.to_f64().iter().zip(wanted.to_f64()).all(|(c, wanted)| (c - wanted).abs() < 1e-5),
            "{config:?}"
        );
    }
}

#[test]
fn relative_logits_count_back_from_the_diagonal() {
    let layout = Layout::diagonal(16, 1).unwrap();
    let a = HostTensor::from_f32(DType::F32, &[1, 1, 16, 16], &[0.0; 256]).unwrap();
    let rel = HostTensor::from_f32(DType::F32, &[1, 1, 16, 2], &[2f32.ln(), 5f32.ln()].repeat(16)).unwrap();
    let config = with!(SoftmaxConfig::new(DType::F32, &layout), causal = true);
    let y = SparseSoftmax::blocksparse(&config, &a, Some(&rel)).y().evaluate().unwrap().row(2);
    assert!(y.iter().zip([0.125, 0.25, 0.625, 0.0]).all(|(y, wanted)| (y - wanted).abs() < 1e-7), "{y:?}");
}

#[test]
fn block_gradients_match_finite_differences() {
    for (config, [a, b, dc]) in products() {
        let [da, db] = SparseProduct::blocksparse(&config, &a, &b).gradients(["da", "db"], &dc);
        assert_gradient(&a, &dc, &da, |a| SparseProduct::blocksparse(&config, a, &b).result("c"));
        assert_gradient(&b, &dc, &db, |b| SparseProduct::blocksparse(&config, &a, b).result("c"));
    }
    for causal in [false, true] {
        let config = with!(SoftmaxConfig::new(DType::F32, &layout()), batch = 2, scale = -0.6, causal);
        let [a, dy] = [0, 1].map(|seed| random(DType::F32, &layout().sparse_shape(2), seed));
        let rel = random(DType::F32, &[2, 2, 32, 21], 2);
        let softmax = |a: &HostTensor, rel: &HostTensor| SparseSoftmax::blocksparse(&config, a, Some(rel));
        assert_gradient(&a, &dy, &softmax(&a, &rel).gradient("da", &dy), |a| softmax(a, &rel).y());
        assert_gradient(&rel, &dy, &softmax(&a, &rel).drel(&dy).unwrap(), |rel| softmax(&a, rel).y());
    }
}

#[test]
fn csr_gradients_match_finite_differences() {
    let pattern = &Pattern::new(4, &[0, 3, 3, 7], &[2, 0, 2, 1, 3, 0, 2]).unwrap();
    let (a, b) = (random(DType::F32, &[2, 3, 5], 0), random(DType::F32, &[2, 4, 5], 1));
    let [values, dy] = [2, 3].map(|seed| random(DType::F32, &[2, 7], seed));
    let [da, db] = SparseProduct::sddmm(pattern, &a, &b).gradients(["da", "db"], &dy);
    assert_gradient(&a, &dy, &da, |a| SparseProduct::sddmm(pattern, a, &b).result("values"));
    assert_gradient(&b, &dy, &db, |b| SparseProduct::sddmm(pattern, &a, b).result("values"));
    let [dvalues, db] = SparseProduct::spmm(pattern, &values, &b).gradients(["dvalues", "db"], &a);
    assert_gradient(&values, &a, &dvalues, |values| SparseProduct::spmm(pattern, values, &b).result("c"));
    assert_gradient(&b, &a, &db, |b| SparseProduct::spmm(pattern, &values, b).result("c"));
    let dvalues = SparseSoftmax::csr(pattern, &values).gradient("dvalues", &dy);
    assert_gradient(&values, &dy, &dvalues, |values| SparseSoftmax::csr(pattern, values).y());
}
