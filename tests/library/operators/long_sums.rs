//! Long sums of terms that are alike, whose rounding errors do not cancel.

use wgsparse::blocksparse::{self, MatmulConfig, MatmulKernels, Mode};
use wgsparse::dense::{self, DenseKernels};
use wgsparse::grouped_gemm::{self, GroupedGemm, GroupedGemmKernels, Layout};
use wgsparse::moe::{self, MoeKernels};
use wgsparse::reference::Sources;
use wgsparse::{Context, DType, HostTensor, HostWeights, Plan, Tier, WeightFormat, csr};
use wgsparse_gpu::with;
use wgsparse_reference::moe::{Inputs, Layer};
use wgsparse_reference::{self as reference, SparseProduct};

use crate::support::{self, as_a_gpu, filled, hopper, mapped, random, unguarded};

/// Makes an operand of this type and shape.
type Fill = fn(DType, &[usize]) -> HostTensor;

fn equal(dtype: DType, shape: &[usize]) -> HostTensor {
    filled(dtype, shape, 0.1)
}

fn with_a_mean(dtype: DType, shape: &[usize]) -> HostTensor {
    mapped(&random(dtype, shape, shape[0] as u32), |_, value| 0.1 + 0.02 * value)
}

fn check_dense(context: &Context, dtype: DType, k: usize, fill: Fill) -> Plan {
    let (a, b) = (&fill(dtype, &[2, k]), &fill(dtype, &[3, k]));
    let config = with!(dense::Config::new(dtype, 2, 3, k), trans_b = true);
    unguarded::<DenseKernels>(context, &config, &Sources::new().with("a", a).with("b", b))
        .matching([&reference::dense::product(a, b, false, true)])
        .plan
}

fn check_groups(context: &Context, dtype: DType, layout: Layout, sizes: &[i32], fill: Fill) -> Plan {
    let rows = sizes.iter().sum::<i32>() as usize;
    let config = with!(grouped_gemm::Config::new(dtype, rows, sizes.len(), 2, 3), layout);
    let [a, b] = &[0, 1].map(|place| fill(dtype, &config.shapes(rows)[place]));
    let spans = grouped_gemm::host_spans(sizes, None, rows).unwrap();
    let sizes = &HostTensor::from_i32(&[sizes.len()], sizes).unwrap();
    unguarded::<GroupedGemmKernels>(
        context,
        &config,
        &Sources::new().with("a", a).with("b", b).with("sizes", sizes),
    )
    .matching([&reference::grouped_gemm::product(&config, a, &b.clone().into(), &spans)])
    .plan
}

fn one_long_sum(dtype: DType, mode: Mode, terms: usize) -> MatmulConfig {
    let (shape, size) = match mode {
        Mode::Dsd => ([1, 1, terms / 16], 16),
        Mode::Dds => ([1, terms / 16, 1], 16),
        _ => ([1; 3], terms),
    };
    let layout = blocksparse::Layout::from_mask(16, shape, &vec![true; shape.iter().product()]).unwrap();
    MatmulConfig::new(dtype, mode, &layout, size)
}

fn check_blocks(context: &Context, config: &MatmulConfig, fill: Fill) {
    let [a, b] = &[0, 1].map(|role| fill(config.dtype, &config.shapes()[role]));
    unguarded::<MatmulKernels>(context, config, &Sources::new().with("a", a).with("b", b))
        .matching([&SparseProduct::blocksparse(config, a, b).result("c")]);
}

#[test]
fn a_dense_product_keeps_its_bound() {
    for dtype in DType::FLOATS {
        check_dense(&support::context(), dtype, 100_003, equal);
    }
}

#[test]
fn f32_keeps_the_bound_of_each_element_at_middling_lengths() {
    for k in [128, 300, 1024, 4096, 8192] {
        check_dense(&support::context(), DType::F32, k, equal);
    }
    check_groups(&support::context(), DType::F32, Layout::Tn, &[1024, 5, 4096], equal);
    for mode in [Mode::Sdd, Mode::Dsd] {
        check_blocks(&as_a_gpu(&support::context()), &one_long_sum(DType::F32, mode, 4096), equal);
    }
}

#[test]
fn an_infinite_term_gives_infinity() {
    let mut values = vec![1.0; 10_000];
    values[3] = f32::INFINITY;
    let a = &HostTensor::from_f32(DType::F32, &[1, 10_000], &values).unwrap();
    let config = with!(dense::Config::new(DType::F32, 1, 1, 10_000), trans_b = true);
    let sources = Sources::new().with("a", a).with("b", a);
    assert_eq!(
        unguarded::<DenseKernels>(&support::context(), &config, &sources).floats("c"),
        [f32::INFINITY]
    );
}

#[test]
fn long_groups_among_short_ones_keep_their_bound() {
    // Two neighbours are long, and two stand on each side of the FMA loop's limit.
    let mut sizes = [5; 60];
    sizes[7..12].copy_from_slice(&[260_001, 30_000, 0, 8192, 8193]);
    for (dtype, layout) in [(DType::F32, Layout::Tn), (DType::F16, Layout::Tn), (DType::F16, Layout::Tt)] {
        let plan = check_groups(&support::context(), dtype, layout, &sizes, equal);
        assert!(plan.notes.iter().any(|note| note.contains("compensated")), "{plan}");
    }
}

#[test]
fn short_groups_keep_their_tiling_however_many_rows_there_are() {
    let products = |groups: usize| {
        let config = with!(
            grouped_gemm::Config::new(DType::F16, 1024 * groups, groups, 512, 512),
            layout = Layout::Tn
        );
        let plan = GroupedGemm::inspect(&hopper(), &config).unwrap();
        Vec::from_iter(
            plan.kernels.iter().filter(|kernel| kernel.name == "product").map(|kernel| kernel.tier),
        )
    };
    assert_eq!(products(32), [Tier::Matrix]);
    assert_eq!(products(512), [Tier::Matrix, Tier::Portable]);
}

#[test]
fn quantized_weights_are_right_on_the_fma_loop_of_a_device_with_matrices() {
    let check = |context: &Context, k: usize| {
        let config = with!(grouped_gemm::Config::new(DType::F16, 2, 1, 3, k), format = WeightFormat::Q8_0);
        let (a, sizes) = (&random(DType::F16, &[2, k], 1), &HostTensor::from_i32(&[1], &[2]).unwrap());
        let b = &HostWeights::random(config.format, DType::F16, &[1, 3, k], 2, 0.02).unwrap();
        let sources = Sources::new().with("a", a).with_weights("b", b).with("sizes", sizes);
        unguarded::<GroupedGemmKernels>(context, &config, &sources)
            .matching([&reference::grouped_gemm::product(&config, a, b, std::slice::from_ref(&(0..2)))])
            .plan
    };
    let context = support::context();
    check(&context, 1 << 18);
    // Tuning may choose that loop at any length.
    let plan = check(&context, 512);
    let tiling = plan.decisions.iter().find(|decision| decision.class.starts_with("grouped nopad")).unwrap();
    let on_fma = tiling.candidates.iter().rfind(|name| name.contains("threads")).unwrap();
    assert!(check(&context.with_choice(&tiling.class, on_fma), 512).tier < Tier::Matrix);
}

#[test]
fn block_sparse_products_keep_their_bound() {
    for &mode in Mode::ALL {
        check_blocks(&support::context(), &one_long_sum(DType::F32, mode, 20_000), equal);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_unstaged_loop_keeps_its_bound() {
    let context = as_a_gpu(&support::context());
    let config = with!(one_long_sum(DType::F32, Mode::Dsd, 20_000), size = 128);
    let decision = blocksparse::Matmul::inspect(&context, &config).unwrap().decisions.remove(0);
    let is_one_sum = |choice: &&String| choice.starts_with("registers") && !choice.contains("split-K");
    let teams = decision.reachable.choices.iter().find(is_one_sum).unwrap_or_else(|| panic!("{decision:?}"));
    check_blocks(&context.with_choice(&decision.class, teams), &config, equal);
}

#[test]
fn no_tuned_choice_gives_a_long_block_sparse_sum_to_matrix_units() {
    let context = hopper();
    for &mode in Mode::ALL {
        // The splits of the loop in registers are sums of their own, but there are too few for this one.
        let config = one_long_sum(DType::F16, mode, 1 << 23);
        let plan = blocksparse::Matmul::inspect(&context, &config).unwrap();
        for decision in &plan.decisions {
            for choice in &decision.candidates {
                let tuned =
                    blocksparse::Matmul::inspect(&context.with_choice(&decision.class, choice), &config);
                assert!(tuned.unwrap().tier < Tier::Matrix, "{mode}: {choice}");
            }
        }
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_csr_products_keep_their_bound() {
    for context in [support::context(), as_a_gpu(&support::context())] {
        let pattern = csr::Pattern::new(2, &[0, 2, 3], &[0, 1, 1]).unwrap();
        let a = &equal(DType::F32, &[1, 2, 1_000_000]);
        let config = csr::SddmmConfig::new(DType::F32, &pattern, 1_000_000);
        unguarded::<csr::SddmmKernels>(&context, &config, &Sources::new().with("a", a).with("b", a))
            .matching([&SparseProduct::sddmm(&pattern, a, a).result("values")]);

        // One row is cut into many short segments, and those of a large product into few long ones.
        for (rows, length, k) in [(1, 1_000_000, 3), (128, 8000, 512)] {
            let indptr = Vec::from_iter((0..=rows).map(|row| row * length));
            let pattern = csr::Pattern::new(1, &indptr, &vec![0; (rows * length) as usize]).unwrap();
            let (values, b) = (&equal(DType::F32, &[1, pattern.nnz()]), &equal(DType::F32, &[1, 1, k]));
            let config = csr::SpmmConfig::new(DType::F32, &pattern, k);
            unguarded::<csr::SpmmKernels>(
                &context,
                &config,
                &Sources::new().with("values", values).with("b", b),
            )
            .matching([&SparseProduct::spmm(&pattern, values, b).result("c")]);
        }
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_a_wide_moe_layer_keeps_its_bound() {
    for tokens in [1, 9] {
        let config = with!(moe::Config::new(DType::F32, tokens, 2, 200_000, 1), top_k = 1);
        let fill =
            |(parameter, spec): (_, wgsparse::TensorSpec)| (parameter, equal(spec.dtype, &spec.shape).into());
        let parameters = config.parameters().into_iter().map(fill).collect();
        let inputs = Inputs { x: equal(DType::F32, &[tokens, config.d]), config, parameters, given: None };
        unguarded::<MoeKernels>(&support::context(), &inputs.config, &inputs.sources())
            .matching([&Layer::new(&inputs).unwrap().y(&vec![0; tokens])]);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_weights_that_span_bindings_take_long_sums_too() {
    let context = support::with_binding_limit(&support::context(), 8 << 20);
    let config = with!(moe::Config::new(DType::F16, 9, 4, 1 << 18, 8), top_k = 1);
    let inputs = Inputs::random(&config, 9, 1).unwrap();
    let outcome = unguarded::<MoeKernels>(&context, &config, &inputs.sources());
    assert!(outcome.spans(&["w_gate"]));
    let indices = outcome.host("indices").to_i32();
    outcome.matching([&Layer::new(&inputs).unwrap().y(&indices)]);
}

/// The longest sums that the device gives to its matrix units, and some that are several times longer.
#[test]
#[ignore = "needs time"]
fn needs_time_sums_at_and_past_the_limit_of_matrix_units() {
    let context = support::context();
    let [of_f16, of_bf16] = if context.capabilities().software { [8192, 65_536] } else { [32_768, 262_144] };
    for fill in [with_a_mean, equal] {
        for (dtype, limit) in [(DType::F16, of_f16), (DType::Bf16, of_bf16)] {
            for terms in [limit, 4 * limit] {
                eprintln!("{terms} terms in {dtype}");
                check_dense(&context, dtype, terms, fill);
                // Under the limit on average.
                let sizes = [3, terms as i32, 0, 1, 1, 1, 1, 100];
                check_groups(&context, dtype, Layout::Tn, &sizes, fill);
                if dtype == DType::F16 {
                    Mode::ALL
                        .iter()
                        .for_each(|&mode| check_blocks(&context, &one_long_sum(dtype, mode, terms), fill));
                }
            }
        }
    }
}
