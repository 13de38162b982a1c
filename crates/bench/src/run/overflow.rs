//! Tells a result that has overflowed from one that only passes on its inputs' infinities and NaN.

use wgsparse_formats::files::Inputs;
use wgsparse_gpu::{Context, HostTensor};

use super::{Chosen, Outputs};

/// What to say of the values in `outputs` that overflowed, if any did.
pub fn describe_overflow(
    chosen: &Chosen,
    inputs: Inputs,
    context: Option<&Context>,
    outputs: &Outputs,
) -> Option<String> {
    let exempt = chosen.operation.logarithm_names();
    let all = list(outputs, exempt, |_, tensor| tensor.dtype().count_non_finite(&tensor.bytes()))?;
    if inputs.are_finite(&chosen.input_names()) {
        return Some(format!("the inputs are finite, but {all} are infinite or NaN"));
    }
    // Only the operator knows which inputs reach which outputs.
    let again = chosen.operation.run(&inputs.made_finite(), context).ok()?;
    let own = list(outputs, exempt, |place, tensor| {
        let pairs = tensor.to_f32().into_iter().zip(again.tensors[place].1.to_f32());
        pairs.filter(|(first, second)| !first.is_finite() && !second.is_finite()).count()
    })?;
    Some(format!("{own} are infinite or NaN, even with zeros for those in the inputs"))
}

/// `count` gets each tensor that is not `exempt`, after its place.
fn list(outputs: &Outputs, exempt: &[&str], count: impl Fn(usize, &HostTensor) -> usize) -> Option<String> {
    let judged = outputs.tensors.iter().enumerate().filter(|(_, (name, _))| !exempt.contains(name));
    let counts = judged.filter_map(|(place, (name, tensor))| {
        let count = count(place, tensor);
        (count > 0).then(|| format!("{count} of the {} values of `{name}`", tensor.element_count()))
    });
    counts.reduce(|list, next| format!("{list} and {next}"))
}
