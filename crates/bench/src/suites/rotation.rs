//! A model runs many layers in turn, so it finds no weights in the GPU's cache. A suite rotates through copies to match that.

/// The fact that gives their number.
pub const TURNS_FACT: &str = "layers in turn";
/// Several times any L2 cache.
const ROUND_BYTES: f64 = 256e6;

/// How many copies a round needs, if a call reads this many bytes of one.
pub fn copies_for_a_round(bytes: f64) -> usize {
    ((ROUND_BYTES / bytes).ceil() as usize).max(1)
}
