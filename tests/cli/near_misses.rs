//! A tensor that nearly names an optional input is never passed over in silence.

use wgsparse::DType;

use crate::support::{Sandbox, indices, random};

#[test]
fn each_operator_names_the_input_that_was_meant() {
    let (sandbox, tensor) = (Sandbox::new().without_drivers(), indices(&[1]));
    for (operator, names, meant) in [
        ("attention", "dO d_o dout grad_output o.grad", "mean `do`"),
        ("attention", "length Lengths lenghts seq_lens cache_seqlens", "mean `lengths`"),
        ("attention", "block_mask layouts", "mean `layout`"),
        ("attention", "masks attn_mask attention_mask attn_bias", "mean `mask`"),
        ("attention", "sink s_aux", "mean `sinks`"),
        ("attention", "key_padding_mask", "takes q, k, v, layout, lengths, do, mask, sinks"),
        ("linear", "b Bias", "mean `bias`"),
        ("linear", "skip residuals", "mean `residual`"),
        ("grouped-gemm", "offs offset group_offsets", "mean `offsets`"),
        ("blocksparse-matmul --mode sdd --block 16", "dC grad_c", "mean `dc`"),
        ("blocksparse-softmax --block 16", "rel_logits", "mean `rel`"),
        ("blocksparse-softmax --block 16", "dY", "mean `dy`"),
        ("csr-sddmm", "d_values", "mean `dvalues`"),
        ("csr-spmm", "vals value", "mean `values`"),
        ("csr-spmm", "dy", "mean `dc`"),
        ("csr-softmax", "grad_y", "mean `dy`"),
        ("dense-ffn", "dY", "mean `dy`"),
        ("sparse-ffn", "Bias biases", "mean `bias`"),
        ("sparse-ffn", "index", "mean `indices`"),
        ("moe", "topk_ids", "mean `indices`"),
        ("moe", "topk_weights", "mean `weights`"),
        ("moe", "router_bias w_shared_up", "only from --model"),
        ("gelu-sparse", "dy", "no backward pass"),
    ] {
        for name in names.split(' ') {
            sandbox.write("in", &[(name, &tensor)]);
            let parts = [&format!("`{name}`"), meant, &format!("--ignore {name}")];
            sandbox.fails(1, &format!("run {operator} --input in --output y"), &parts);
        }
    }
}

#[test]
fn such_a_tensor_can_be_taken_or_left_out_and_others_do_not_matter() {
    let sandbox = Sandbox::new();
    let (a, b, one) = (random(DType::F32, &[2, 3], 0), random(DType::F32, &[1, 1, 3], 1), indices(&[1]));
    let others = ["step", "c", "scale", "model.layers.0.bias"].map(|name| (name, &one));
    sandbox.write("in", &[&[("a", &a), ("b", &b), ("sizes", &one), ("offs", &one)], &others[..]].concat());
    sandbox.write("zero", &[("offsets", &indices(&[0]))]);
    sandbox.write("other", &others);
    for (arguments, owned_row, note) in [
        ("--input offsets=in:offs", 1, None),
        ("--ignore offs", 0, None),
        ("--input zero", 0, Some("`offs` of in is not used")),
        ("--input other --ignore offs", 0, Some("nothing in other")),
    ] {
        let stderr = sandbox
            .exits(0, &format!("run grouped-gemm --reference --output c --input in {arguments}"))
            .stderr;
        let c = sandbox.read("c")["c"].to_f32();
        assert!(c[owned_row] != 0.0 && c[1 - owned_row] == 0.0, "{arguments}: {c:?}");
        assert!(note.map_or(!stderr.contains("note"), |note| stderr.contains(note)), "{arguments}: {stderr}");
    }
}
