//! `wgsparse run`.

use clap::Args;
use std::path::PathBuf;
use wgsparse_bench::run::{Chosen, check_unused, describe_overflow};
use wgsparse_formats::files::{Inputs, check_format, check_outputs, write_tensors};
use wgsparse_formats::say;
use wgsparse_gpu::{DType, Error, Result, distinct};

use super::{DeviceOptions, Outcome, complain};

#[derive(Args)]
#[command(subcommand_value_name = "OP", subcommand_help_heading = "Operators")]
pub struct Arguments {
    #[command(subcommand)]
    operator: Chosen,
    /// A safetensors or npz file whose tensors are taken by name, one tensor from such a file or from npy, or a sparse matrix as matrix=FILE
    #[arg(long, global = true, value_name = "FILE|NAME=FILE[:KEY]", num_args = 1..)]
    input: Vec<String>,
    /// Leave out the tensors of these names that whole files hold
    #[arg(long, global = true, value_name = "NAMES", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The safetensors or npz file to write
    #[arg(long, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Convert the float inputs to this type
    #[arg(long, global = true, value_name = "f32|f16|bf16")]
    dtype: Option<DType>,
    /// Compute on the CPU, in f64
    #[arg(long, global = true)]
    reference: bool,
}

pub(super) fn run(arguments: &Arguments, device: &DeviceOptions) -> Result<Outcome> {
    let (chosen, operation) = (&arguments.operator, &arguments.operator.operation);
    let names = chosen.input_names();
    // clap cannot require a flag that may stand on either side of the operator.
    let Some(output) = &arguments.output else {
        return Ok(complain(&"`run` needs --output FILE", Outcome::Usage));
    };
    if arguments.input.is_empty() && !names.is_empty() {
        let names = names.join(", ");
        return Ok(complain(&format!("`run` needs --input; this operator takes {names}"), Outcome::Usage));
    }
    if names.is_empty() && (!arguments.input.is_empty() || arguments.dtype.is_some()) {
        return Ok(complain(
            &"--input and --dtype have no effect on an operator without inputs",
            Outcome::Usage,
        ));
    }
    let mut inputs = Inputs::open(&arguments.input, arguments.dtype)?;
    if let Some(name) = distinct(&arguments.ignore).into_iter().find(|name| !inputs.ignore(name)) {
        return Ok(complain(
            &format!("--ignore {name} has no effect: no whole file has that tensor"),
            Outcome::Usage,
        ));
    }
    inputs.check_names(&names)?;
    if let Some(idle) = operation.idle_flag(&inputs) {
        return Ok(complain(&idle, Outcome::Usage));
    }
    check_unused(chosen, &inputs)?;
    let others = operation.other_files()?.into_iter().chain(device.tuning_input());
    check_outputs([output], others.chain(inputs.paths().map(PathBuf::from)))?;
    let dtype =
        inputs.float_type(names.into_iter().filter(|name| !operation.f32_input_names().contains(name)))?;
    check_format(output, dtype.unwrap_or(DType::F32))?;

    let context = (!arguments.reference).then(|| device.open()).transpose().map_err(|error| match error {
        Error::NoAdapter(advice) => {
            Error::NoAdapter(format!("{advice}. To compute on the CPU instead, pass --reference"))
        }
        other => other,
    })?;
    operation.idle_input(&inputs).inspect(|idle| say!("note: {idle}"));
    let outputs = operation.run(&inputs, context.as_ref())?;
    write_tensors(output, &outputs.tensors)?;

    if let Some(overflow) = describe_overflow(chosen, inputs, context.as_ref(), &outputs) {
        let remedy = if dtype == Some(DType::F16) { "; --dtype bf16 or f32 has a wider range" } else { "" };
        say!("note: overflow: {overflow}{remedy}");
    }
    outputs.plan.iter().flat_map(|plan| &plan.notes).for_each(|note| say!("note: {note}"));
    let source = outputs.plan.map_or("the CPU reference".into(), |plan| format!("the {} tier", plan.tier));
    let tensors = outputs
        .tensors
        .iter()
        .map(|(name, tensor)| format!("{name} {} {:?}", tensor.dtype(), tensor.shape()));
    say!("wrote {} to {}, from {source}", tensors.collect::<Vec<_>>().join(", "), output.display());
    Ok(Outcome::Done)
}
