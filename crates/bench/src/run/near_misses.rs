//! The tensors of a whole file that were probably meant as an input, but would be passed over.

use wgsparse_formats::files::Inputs;
use wgsparse_formats::say;
use wgsparse_formats::text::printable;
use wgsparse_gpu::{Error, Result};

use super::Chosen;

/// Shorter names are one slip away from too many others.
const SHORTEST_MISTYPED: usize = 6;
const GRADIENT_NAMES: &[&str] =
    &["dy", "dout", "doutput", "grad", "gradient", "grad_out", "grad_output", "out_grad", "output_grad"];

/// A tensor that changes what an operator computes, by the names that others give it.
pub enum Lookalike {
    /// An input that may be left out, and its other names.
    Optional(&'static str, &'static [&'static str]),
    /// An input that may be left out, and is named `d` and the output whose gradient it is.
    Gradient(&'static str),
    /// What the operator does not take, and what to tell the user.
    Unsupported(&'static [&'static str], &'static str),
}

impl Lookalike {
    /// For an operator that has no gradients.
    pub const NO_GRADIENT: Self = Self::Unsupported(GRADIENT_NAMES, "this operator has no backward pass");

    fn matches(&self, name: &str) -> bool {
        let is_among = |names: &[&str]| names.iter().any(|other| resembles(name, other));
        match *self {
            Self::Optional(input, others) => is_among(&[input]) || is_among(others),
            Self::Gradient(input) => {
                let of = &input[1..];
                is_among(&[input, &format!("grad_{of}"), &format!("{of}_grad")]) || is_among(GRADIENT_NAMES)
            }
            Self::Unsupported(names, _) => is_among(names),
        }
    }
}

/// Without case, separators or a plural's ending.
fn stem(name: &str) -> String {
    let letters: String = name.chars().filter(|letter| letter.is_alphanumeric()).collect();
    let letters = letters.to_lowercase();
    letters.strip_suffix('s').unwrap_or(&letters).to_owned()
}

fn resembles(name: &str, wanted: &str) -> bool {
    let (name, wanted) = (stem(name), stem(wanted));
    let may_be_mistyped = wanted.len() >= SHORTEST_MISTYPED
        && name.len().abs_diff(wanted.len()) <= 1
        && name.starts_with(&wanted[..1]);
    name == wanted || may_be_mistyped && strsim::osa_distance(&name, &wanted) == 1
}

/// Fails if passing over a tensor would probably change the result, and notes what else is passed over.
pub fn check_unused(chosen: &Chosen, inputs: &Inputs) -> Result<()> {
    let (known, operation) = (&chosen.input_names(), &chosen.operation);
    for (path, name) in inputs.unused(known) {
        let Some(lookalike) = operation.lookalikes().iter().find(|lookalike| lookalike.matches(name)) else {
            continue;
        };
        let (path, name) = (path.display(), printable(name));
        let problem = match *lookalike {
            Lookalike::Optional(input, _) | Lookalike::Gradient(input) if inputs.has(input) => {
                say!("note: `{name}` of {path} is not used; `{input}` is");
                continue;
            }
            Lookalike::Optional(input, _) | Lookalike::Gradient(input) => {
                format!("did you mean `{input}`? If so, add --input {input}={path}:{name}")
            }
            Lookalike::Unsupported(_, advice) => format!("{advice}. It takes {}", known.join(", ")),
        };
        let problem =
            format!("it is in {path}, but is no input; {problem}. To run without it, add --ignore {name}");
        return Err(Error::tensor(&name, problem));
    }
    for path in inputs.idle_files(known) {
        say!(
            "note: nothing in {} is named as an input; the operator takes {}",
            path.display(),
            known.join(", ")
        );
    }
    Ok(())
}
