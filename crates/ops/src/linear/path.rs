//! The kernel for calls of up to some number of tokens: matrix-vector products, or a tiled product.

use serde::Serialize;
use wgsparse_gpu::quant::SUB_BLOCK;
use wgsparse_gpu::{Call, Kernel, Launch, Planner, Result, Shader};

use super::{Config, Residual};
use crate::parts::gemm::{Operands, Problem, Product, has_direct_loops, note_missing_matrices};
use crate::parts::groups::Matrix;
use crate::parts::matvec::{self, ThreadWork, Tiling, Tilings, size_class};

/// Each token reads the weights again, from the cache. Beyond this many, tiles are faster on every device.
const MOST_MATVEC_TOKENS: usize = 8;
const MATVEC: &str = "matvec";
const PRODUCT: &str = "product";
/// Like every tiling here, each has a multiple of eight rows.
const CANDIDATES: [Tiling; 7] = [
    Tiling::new(4, 32, 2, 2),
    Tiling::new(4, 32, 2, 4),
    Tiling::new(4, 32, 4, 2),
    Tiling::new(8, 16, 4, 1),
    Tiling::new(4, 64, 2, 1),
    Tiling::new(4, 64, 2, 4),
    Tiling::new(2, 128, 4, 2),
];
/// From this many rows of weights for all tokens, the matrix-vector kernel fills a large GPU.
const MANY_ROWS: usize = 16384;

pub(super) struct Path {
    pub most_tokens: usize,
    /// Whether the kernel itself applies the layer's norm.
    pub has_norm: bool,
    kernel: Kernel,
    /// The tokens and the columns of `y` that a workgroup owns.
    tile: [usize; 2],
}

#[derive(Clone, Copy, Serialize)]
struct Constants {
    terms: usize,
    has_norm: bool,
    has_scale: bool,
    has_bias: bool,
    residual: Residual,
    has_f32_output: bool,
}

#[derive(Serialize)]
struct ProductConstants<'a> {
    weights: [&'a Matrix; 1],
    #[serde(flatten)]
    layer: Constants,
}

impl Path {
    pub fn plan(planner: &mut Planner, config: &Config, weights: &Matrix, tokens: usize) -> Result<Self> {
        let Config { n, k, format, has_bias, residual, has_f32_output, rounds_weights, .. } = *config;
        let has_scale = config.scale != 1.0;
        let layer = Constants { terms: k, has_norm: false, has_scale, has_bias, residual, has_f32_output };
        let class = |kernel| format!("linear {kernel} {format} {}", size_class([tokens, n, k]));
        if tokens <= MOST_MATVEC_TOKENS && takes_matvec(planner, config, class("kernel"), tokens) {
            note_missing_matrices(planner);
            let products = [matvec::Product::new("layer", vec![weights.clone()], k)];
            let has_norm = config.norm.is_some() && can_fuse_norm(planner, config, tokens);
            // No suite times the kernel with a norm, so tuning has no choice for it.
            let tuned = (!has_norm).then(|| class(MATVEC));
            let tiling = tilings(k, has_norm).choose(planner, tuned, &products[0], tokens * n >= MANY_ROWS);
            let name = if has_norm { "normed linear of few" } else { "linear of few" };
            let (shader, layer) = (Shader::new(name, "linear/matvec.wgsl"), Constants { has_norm, ..layer });
            let work = ThreadWork { is_in_chain: rounds_weights, ..ThreadWork::whole_rows(k) };
            let kernel = matvec::plan(planner, shader, layer, &products, tiling, work)?;
            return Ok(Self { most_tokens: tokens, has_norm, kernel, tile: [1, tiling.tile_rows()] });
        }
        let shader =
            Matrix::declare(std::slice::from_ref(weights), Shader::new("linear", "linear/product.wgsl"));
        let packings = [weights.packing, None];
        let operands = Operands { packings, result_inputs: true, may_be_skinny: true, ..Operands::default() };
        let operands = match rounds_weights {
            true => Operands { is_in_chain: true, ..operands },
            false => operands.keeping_weights_exact(planner, format, k),
        };
        let (own, problem) =
            (ProductConstants { weights: [weights], layer }, Problem::new([tokens, n, k], 1));
        let class = format!("linear {format}{}", if rounds_weights { " rounded" } else { "" });
        let product = Product::plan(planner, class, (shader, own), operands, problem)?;
        product.check_sum(planner, k)?;
        let Product { kernel, tiling } = product;
        Ok(Self { most_tokens: tokens, has_norm: false, kernel, tile: [tiling.block_m, tiling.block_n] })
    }

    /// Starts a dispatch for this many tokens and columns of `y`.
    pub fn launch<'c, 'a>(&'a self, call: &'c mut Call, tokens: usize, cols: usize) -> Launch<'c, 'a> {
        call.launch(&self.kernel, tokens.div_ceil(self.tile[0]) * cols.div_ceil(self.tile[1]))
            .param("tokens", tokens)
            .param("cols", cols)
    }
}

/// For rows of `k` weights. No thread of a team should be left without a sub-block.
fn tilings(k: usize, has_norm: bool) -> Tilings {
    let team_size = if k >= 64 * SUB_BLOCK { 64 } else { 32 };
    // Each workgroup repeats the norm, so there it takes more rows.
    let of_few_rows =
        if has_norm { Tiling::new(4, team_size, 4, 1) } else { Tiling::new(4, team_size, 2, 4) };
    Tilings {
        plain: of_few_rows,
        packed: [of_few_rows, Tiling::new(8, 16, 4, 1)],
        software: Tiling::new(16, 8, 1, 1),
        candidates: &CANDIDATES,
    }
}

/// Each workgroup would repeat the norm, and keep the token in shared memory. That pays only while they are few.
fn can_fuse_norm(planner: &Planner, config: &Config, tokens: usize) -> bool {
    /// Room for the partial sums of every tiling.
    const OTHER_BYTES: usize = 6 << 10;
    let vector_bytes = config.k.div_ceil(SUB_BLOCK) * (SUB_BLOCK + 4) * size_of::<f32>();
    let fits = vector_bytes + OTHER_BYTES <= planner.capabilities().workgroup_bytes;
    fits && config.k > 0 && tokens * config.n < MANY_ROWS
}

/// A product is faster only in its skinny loop.
fn takes_matvec(planner: &mut Planner, config: &Config, class: String, tokens: usize) -> bool {
    let is_held_up_by_decoding = config.format.is_quantized() && config.n >= MANY_ROWS;
    let prefers_product = has_direct_loops(planner) && (tokens > 1 || is_held_up_by_decoding);
    let built_in = if prefers_product { PRODUCT } else { MATVEC };
    planner.choose(class, built_in, [MATVEC, PRODUCT]) == MATVEC
}
