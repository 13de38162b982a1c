//! Gets true times from a clock that is rounded, as a browser's are: to about 0.1 ms, and the host's to 1 ms in some.

use wgsparse_gpu::Result;

/// A sample lasts this long, so that the rounding is a small part of it.
pub const SAMPLE_MS: f64 = 20.0;
const MOST_REPEATS: usize = 4096;
/// Each needs a flush of the cache, which takes milliseconds.
const MOST_COLD_PASSES: usize = 32;

/// The calls in a row that make a sample. `time` gives the milliseconds of so many.
pub async fn repeats(mut time: impl AsyncFnMut(usize) -> Result<Option<f64>>) -> Result<usize> {
    let mut count = 1;
    loop {
        // A clock that misbehaves tells nothing, and more calls might take very long.
        let ms = time(count).await?.unwrap_or(SAMPLE_MS);
        if ms >= SAMPLE_MS || count == MOST_REPEATS {
            return Ok(count);
        }
        // A reading may be a whole tick short, so it is trusted only for a part of the way.
        let growth = (1.1 * SAMPLE_MS / ms).min(8.0);
        count = ((count as f64 * growth).ceil() as usize).min(MOST_REPEATS);
    }
}

/// A cold call cannot be repeated in one pass. A sample is the mean of this many, whose roundings cancel.
pub fn cold_passes(estimate_ms: f64) -> usize {
    ((SAMPLE_MS / estimate_ms) as usize).clamp(1, MOST_COLD_PASSES)
}

/// `None` if the clock misbehaved, or never ticked.
pub fn mean(passes_ms: &[Option<f64>]) -> Option<f64> {
    let total: f64 = passes_ms.iter().copied().sum::<Option<f64>>()?;
    (total > 0.0).then(|| total / passes_ms.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads intervals as a browser does, each after an uneven pause.
    fn rounding_clock() -> impl FnMut(f64) -> f64 {
        let mut now = 0.0f64;
        move |ms| {
            let start = now + 0.261_803;
            now = start + ms;
            ((now * 10.0).floor() - (start * 10.0).floor()) / 10.0
        }
    }

    #[test]
    fn hot_calls_of_any_length_are_timed_within_a_percent() {
        for call_ms in [0.003, 0.04, 0.7, 19.0, 300.0] {
            let mut clock = rounding_clock();
            let count = pollster::block_on(repeats(async |count| Ok(Some(clock(count as f64 * call_ms)))));
            let total_ms = count.unwrap() as f64 * call_ms;
            assert!((clock(total_ms) / total_ms - 1.0).abs() < 0.01, "{call_ms} ms");
            assert!(total_ms <= (2.0 * SAMPLE_MS).max(call_ms), "{call_ms} ms: {total_ms} ms");
        }
    }

    #[test]
    fn cold_calls_shorter_than_a_tick_are_timed_by_their_mean() {
        let mut clock = rounding_clock();
        let passes: Vec<_> = (0..cold_passes(0.0)).map(|_| Some(clock(0.047))).collect();
        assert!(passes.contains(&Some(0.0)));
        assert!((mean(&passes).unwrap() - 0.047).abs() < 0.01, "{passes:?}");
        assert_eq!([mean(&[Some(0.0); 3]), mean(&[Some(0.1), None])], [None; 2]);
    }
}
