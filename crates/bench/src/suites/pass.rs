//! The dimension `pass` of the suites that time gradients.

use wgsparse_gpu::named_choices;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Forward,
    Both,
}
named_choices!(Pass, "pass", { Forward => "forward", Both => "forward-backward" });
