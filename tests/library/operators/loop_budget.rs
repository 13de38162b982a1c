//! The longest work that each operator accepts of a driver that ends long loops. On Mesa 22 these tests show that the
//! driver does not cut it short; elsewhere, that the kernels planned for such a driver are right.

use wgsparse::blocksparse::{self, MatmulConfig, MatmulKernels, Mode};
use wgsparse::ffn::{DenseFfnConfig, DenseFfnKernels, SparseFfnConfig, SparseFfnKernels};
use wgsparse::grouped_gemm::{self, GroupedGemmKernels, Layout, Schedule};
use wgsparse::moe::{self, MoeKernels};
use wgsparse::operator::Operator;
use wgsparse::reference::{Sources, WithGradients};
use wgsparse::{Context, DType, HostTensor, HostWeights, Op, WeightFormat, dense, gelu_sparse};
use wgsparse_gpu::{Call, Planner, Shader, with};
use wgsparse_reference::moe::{Family, Inputs, Layer};
use wgsparse_reference::swiglu::Block;
use wgsparse_reference::{self as reference, SparseProduct, top_k};

use crate::support::{self, assert_error, filled, random, unguarded, with_fault};

const F32: DType = DType::F32;

fn old_mesa() -> Context {
    support::context().with_capabilities(|capabilities| {
        capabilities.loop_budget = Some(65_535);
        capabilities.software = true;
    })
}

/// The largest multiple of `unit` that `accepts`, which must refuse the next one for its loops.
fn largest(unit: usize, accepts: impl Fn(usize) -> wgsparse::Result<()>) -> usize {
    let mut high = 1;
    while accepts(high * unit).is_ok() {
        high *= 2;
    }
    let mut low = high / 2;
    while high - low > 1 {
        let middle = (low + high) / 2;
        *if accepts(middle * unit).is_ok() { &mut low } else { &mut high } = middle;
    }
    assert_error(accepts(high * unit), &["loop iterations", "Mesa"]);
    low * unit
}

/// It must be at least `least` large.
#[track_caller]
fn largest_config<O: Operator>(unit: usize, least: usize, config: impl Fn(usize) -> O::Config) -> O::Config {
    let size = largest(unit, |size| Op::<O>::inspect(&old_mesa(), &config(size)).map(drop));
    assert!(size >= least, "only {size} is accepted");
    config(size)
}

#[test]
fn loops_are_counted_where_they_lie_even_if_they_never_run() {
    let (context, template) = (old_mesa(), include_str!("loop_budget.wgsl"));
    let mut planner = Planner::new(&context, F32);
    let kernel = planner.kernel(Shader::from_template("loops", template)).unwrap();
    assert_error(planner.check_loops(&kernel, &[1], "it"), &["`loops`", "deeper"]);
    let steps = largest(1, |steps| planner.check_loops(&kernel, &[steps, 0], "it"));
    // A step pays for itself, for two idle loops, and for the 100 trips and the end of a counted one.
    assert_eq!(steps, 65_534 / (1 + 2 + 101) - 1);

    planner.build().unwrap();
    let (count, mut call) = (context.zeros(DType::I32, &[1]).unwrap(), Call::new(&context));
    call.launch(&kernel, 1).bind("count", &count).param("steps", steps).add().unwrap();
    context.submit(|encoder| call.record(encoder)).unwrap();
    assert_eq!(context.download(&count).unwrap().to_i32(), [100 * steps as i32]);
}

#[test]
fn a_new_loop_in_the_main_loop_is_counted_or_reported() {
    let with_loop = |end: &str| {
        let added = format!("for (var i = 0u; i < {end}; i++) {{}} if next == steps");
        let context = with_fault(&old_mesa(), "if next == steps", &added);
        dense::Dense::inspect(&context, &dense::Config::new(F32, 1, 1, 200_000))
    };
    assert_error(with_loop("2u"), &["200000 terms", "Mesa"]);
    assert_error(with_loop("steps"), &["deeper"]);
}

/// Each layout and schedule, with sums of `terms` terms in one group.
fn grouped_configs(terms: usize) -> Vec<grouped_gemm::Config> {
    let by_rows =
        |(layout, schedule)| with!(grouped_gemm::Config::new(F32, 1, 1, 2, terms), layout, schedule);
    let by_groups = |(layout, groups)| with!(grouped_gemm::Config::new(F32, terms, groups, 1, 2), layout);
    let schedules = [Schedule::Nopad, Schedule::Persistent, Schedule::Padded].map(|each| (Layout::Nt, each));
    let by_rows = schedules.into_iter().chain([(Layout::Nn, Schedule::Nopad)]).map(by_rows);
    // With many groups, the long one has a kernel of its own.
    by_rows.chain([(Layout::Tn, 1), (Layout::Tt, 1), (Layout::Tt, 100)].map(by_groups)).collect()
}

/// All rows are in the last group.
fn sizes(config: &grouped_gemm::Config) -> HostTensor {
    let mut sizes = vec![0; config.groups];
    sizes[config.groups - 1] = config.max_rows as i32;
    HostTensor::from_i32(&[config.groups], &sizes).unwrap()
}

fn check_ones(config: &grouped_gemm::Config) {
    let ones = |shape: &[usize]| filled(F32, shape, 1.0);
    let [a, b, _] = config.shapes(config.max_rows);
    let sources = Sources::new().with("a", &ones(&a)).with("b", &ones(&b)).with("sizes", &sizes(config));
    let c = unguarded::<GroupedGemmKernels>(&old_mesa(), config, &sources).floats("c");
    assert_eq!(c[c.len() - 2..], [config.k.max(config.max_rows) as f32; 2], "{config:?}");
}

#[test]
fn a_grouped_gemm_of_200_000_ones_counts_them_all() {
    check_ones(&grouped_gemm::Config::new(F32, 1, 1, 2, 200_000));
    check_ones(&with!(grouped_gemm::Config::new(F32, 200_000, 1, 1, 2), layout = Layout::Tn));
}

#[test]
#[ignore = "needs time"]
fn needs_time_every_layout_and_schedule_of_the_grouped_gemm() {
    for index in 0..grouped_configs(0).len() {
        let config = |terms| grouped_configs(terms).swap_remove(index);
        check_ones(&largest_config::<GroupedGemmKernels>(1, 500_000, config));
    }
}

#[test]
fn quantized_weights() {
    let config = largest_config::<GroupedGemmKernels>(256, 500_000, |k| {
        with!(grouped_gemm::Config::new(F32, 1, 1, 2, k), format = WeightFormat::Q4K)
    });
    let a = &random(F32, &[1, config.k], 1);
    let b = &HostWeights::random(config.format, F32, &[1, 2, config.k], 2, 0.02).unwrap();
    let sources = Sources::new().with("a", a).with_weights("b", b).with("sizes", &sizes(&config));
    unguarded::<GroupedGemmKernels>(&old_mesa(), &config, &sources)
        .matching([&reference::grouped_gemm::product(&config, a, b, std::slice::from_ref(&(0..1)))]);
}

#[test]
fn dense_products() {
    for dtype in [F32, DType::F16] {
        let config = largest_config::<dense::DenseKernels>(1, 500_000, |k| {
            with!(dense::Config::new(dtype, 2, 2, k), trans_b = true)
        });
        let [a, b] = &[1, 2].map(|seed| random(dtype, &[2, config.k], seed));
        unguarded::<dense::DenseKernels>(&old_mesa(), &config, &Sources::new().with("a", a).with("b", b))
            .matching([&reference::dense::product(a, b, false, true)]);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_block_sparse_products() {
    for mode in [Mode::Dsd, Mode::Dds] {
        let config = largest_config::<MatmulKernels>(1, 500_000 / 16, |blocks| {
            let shape = if mode == Mode::Dsd { [1, 1, blocks] } else { [1, blocks, 1] };
            MatmulConfig::new(
                F32,
                mode,
                &blocksparse::Layout::from_mask(16, shape, &vec![true; blocks]).unwrap(),
                1,
            )
        });
        let [a, b] = &[0, 1].map(|role| random(F32, &config.shapes()[role], role as u32));
        unguarded::<MatmulKernels>(&old_mesa(), &config, &Sources::new().with("a", a).with("b", b))
            .matching([&SparseProduct::blocksparse(&config, a, b).result("c")]);
    }
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_gelu_gate() {
    // At the portable tier a row of this length still fits a binding.
    let context = old_mesa().with_tier(wgsparse::Tier::Portable).unwrap();
    let config = |d| gelu_sparse::Config::new(F32, 1, d);
    let config = config(largest(4096, |d| gelu_sparse::GeluSparse::inspect(&context, &config(d)).map(drop)));
    let x = &random(F32, &[1, 2 * config.d], 1);
    unguarded::<gelu_sparse::GeluSparseKernels>(&context, &config, &Sources::new().with("x", x))
        .matching([&reference::gelu_sparse::expected(x, &config).unwrap()]);
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_ffns() {
    let block = |d, f| Block::random(F32, [&[1, d], &[f, d], &[d, f]], [1, 2, 3, 4]).unwrap();
    // The input's gradient has the longest sum, over gate and up.
    type Dense = WithGradients<DenseFfnKernels>;
    let config =
        largest_config::<Dense>(1, 250_000, |f| with!(DenseFfnConfig::new(F32, 1, 2, f), backward = true));
    let (wide, dy) = (block(2, config.f), &random(F32, &[1, 2], 5));
    unguarded::<Dense>(&old_mesa(), &config, &wide.sources(Some(dy)))
        .matching(&reference::ffn::dense(&wide, Some(dy)).unwrap());

    let config = largest_config::<SparseFfnKernels>(1, 500_000, |d| {
        with!(SparseFfnConfig::new(F32, 1, d, 8), group_size = 4, active_groups = 1)
    });
    let deep = block(config.d, 8);
    let outcome = unguarded::<SparseFfnKernels>(&old_mesa(), &config, &deep.sources(None));
    let indices = outcome.host("indices").to_i32();
    top_k::verify(&indices, 1, 2, reference::ffn::scorer(&config, &deep, None)).unwrap();
    outcome.matching(&reference::ffn::sparse(&config, &deep, &indices, None).unwrap());
}

#[track_caller]
fn check_layer(unit: usize, least: usize, config: impl Fn(usize) -> moe::Config) {
    let config = largest_config::<MoeKernels>(unit, least, config);
    let inputs = Inputs::random(&config, config.max_tokens, 1).unwrap();
    let outcome = unguarded::<MoeKernels>(&old_mesa(), &config, &inputs.sources());
    let (indices, layer) = (outcome.host("indices").to_i32(), Layer::new(&inputs).unwrap());
    layer.verify_choice(&indices).unwrap();
    outcome.matching([&layer.y(&indices)]);
}

#[test]
#[ignore = "needs time"]
fn needs_time_the_moe_layer() {
    let layer =
        |tokens, [experts, d, i]: [usize; 3]| with!(moe::Config::new(F32, tokens, experts, d, i), top_k = 1);
    check_layer(8, 200_000, |d| layer(9, [2, d, 1]));
    check_layer(8, 200_000, |i| layer(9, [2, 2, i]));
    check_layer(256, 200_000, |d| Family::Qwen3Next.configure(layer(1, [2, d, 1])));
}

#[test]
#[ignore = "needs time"]
fn needs_time_routing_among_many_experts() {
    check_layer(4, 100_000, |experts| with!(moe::Config::new(F32, 1, experts, 2, 1), top_k = 2));
}
