//! The operators of `wgsparse run`, and the four things that Python does with one.

use clap::ArgAction;
use numpy::PyArray1;
use pyo3::exceptions::{PyUserWarning, PyValueError};
use pyo3::prelude::*;
use serde_json::json;
use std::any::TypeId;
use std::ffi::{CString, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use wgsparse_bench::measure::sampler::{Sampler, Sampling};
use wgsparse_bench::run::{Chosen, Command, Described, Timed};
use wgsparse_gpu::{Error, HostTensor};

use crate::arguments::{Arguments, Given};
use crate::boundary::{exception, work};
use crate::call::call;
use crate::device::Device;
use crate::tensor::Tensor;

/// The name, the Python type, the default, whether it is required, and the help.
type Flag = (String, &'static str, Option<String>, bool, String);
/// The name, the summary, the inputs, the outputs and the flags.
type Operator = (&'static str, String, Vec<Described>, Vec<Described>, Vec<Flag>);
/// The type, the shape and the bytes.
pub type HostArray<'py> = (String, Vec<usize>, Bound<'py, PyArray1<u8>>);
type Inputs<'py> = Vec<(String, Given<'py>)>;

pub fn host_array<'py>(py: Python<'py>, tensor: &HostTensor) -> HostArray<'py> {
    (tensor.dtype().to_string(), tensor.shape().to_vec(), PyArray1::from_slice(py, &tensor.bytes()))
}

#[pyfunction]
pub fn operators() -> Vec<Operator> {
    let describe = |command: &Command| {
        let help = command.flags();
        let summary = help.get_about().map(ToString::to_string).unwrap_or_default();
        let flags = help.get_arguments().map(describe_flag).collect();
        (command.name, summary, command.inputs.to_vec(), command.outputs.to_vec(), flags)
    };
    // `Model` is the binding of whole models.
    Command::all().filter(|command| command.name != "model").map(describe).collect()
}

fn describe_flag(flag: &clap::Arg) -> Flag {
    let is_any = |types: &[TypeId]| types.iter().any(|id| flag.get_value_parser().type_id() == *id);
    let python_type = match flag.get_action() {
        ArgAction::SetTrue => "bool",
        _ if is_any(&[TypeId::of::<usize>(), TypeId::of::<i128>()]) => "int",
        _ if is_any(&[TypeId::of::<f32>(), TypeId::of::<f64>()]) => "float",
        _ if is_any(&[TypeId::of::<PathBuf>()]) => "path",
        _ => "str",
    };
    let default = flag.get_default_values().first().map(|value| value.to_string_lossy().into_owned());
    let values = flag.get_value_names().into_iter().flatten().find(|names| names.contains('|'));
    let choices = values.map(|names| format!(" ({})", names.replace('|', ", "))).unwrap_or_default();
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default() + &choices;
    (flag.get_id().to_string(), python_type, default, flag.is_required_set(), help)
}

/// An operator with its flags.
#[pyclass(frozen, module = "wgsparse._native")]
pub struct Operation(Arc<Chosen>);

impl Operation {
    /// A backward call repeats the forward one's flags, which then need have no effect.
    fn arguments<'a>(&self, py: Python, inputs: &'a Inputs, is_backward: bool) -> PyResult<Arguments<'a>> {
        let (arguments, operation) = (Arguments::new(inputs)?, &self.0.operation);
        if let Some(name) = arguments.names().find(|name| !operation.takes(name)) {
            let problem =
                format!("with these flags, the operator takes only {}", self.0.input_names().join(", "));
            return Err(exception(Error::tensor(name, problem)));
        }
        if !is_backward {
            operation.idle_flag(&arguments).map_or(Ok(()), |idle| Err(PyValueError::new_err(idle)))?;
            if let Some(idle) = operation.idle_input(&arguments) {
                PyErr::warn(py, &py.get_type::<PyUserWarning>(), &CString::new(idle)?, 1)?;
            }
        }
        Ok(arguments)
    }
}

#[pymethods]
impl Operation {
    /// `flags` are as on the command line.
    #[new]
    fn new(name: &str, flags: Vec<OsString>) -> PyResult<Self> {
        let command = Command::all().find(|command| command.name == name);
        let command =
            command.ok_or_else(|| PyValueError::new_err(format!("there is no operator `{name}`")))?;
        let parsed = command.flags().no_binary_name(true).try_get_matches_from(flags);
        parsed.and_then(|flags| command.choose(&flags)).map(|chosen| Self(chosen.into())).map_err(|error| {
            // The paragraphs after the first are about the command's usage.
            let text = error.to_string();
            let words = text.split("\n\n").take(1).flat_map(str::split_whitespace).skip(1);
            PyValueError::new_err(words.collect::<Vec<_>>().join(" "))
        })
    }

    /// Submits the call, and does not wait for it.
    fn call(
        &self,
        py: Python,
        device: &Device,
        inputs: Inputs,
        is_backward: bool,
    ) -> PyResult<Vec<(&'static str, Tensor)>> {
        let (gpu, arguments) = (&*device.gpu, self.arguments(py, &inputs, is_backward)?);
        let results = work(py, || gpu.with_room(|| call(gpu, &self.0, &arguments)))?;
        Ok(results.into_iter().map(|(name, resident)| (name, resident.into())).collect())
    }

    fn reference<'py>(
        &self,
        py: Python<'py>,
        inputs: Inputs,
        is_backward: bool,
    ) -> PyResult<Vec<(&'static str, HostArray<'py>)>> {
        let arguments = self.arguments(py, &inputs, is_backward)?.on_host();
        let outputs = work(py, || self.0.operation.run(&arguments, None))?;
        Ok(outputs.tensors.iter().map(|(name, tensor)| (*name, host_array(py, tensor))).collect())
    }

    /// The name, type and shape of each result. It needs no device.
    fn describe(&self, py: Python, inputs: Inputs) -> PyResult<Vec<(&'static str, String, Vec<usize>)>> {
        let arguments = Arguments::new(&inputs)?;
        let job = work(py, || self.0.operation.job(&arguments))?;
        Ok(job
            .results()
            .map(|spec| (spec.name, spec.dtype.to_string(), job.result_shape(&spec.shape).to_vec()))
            .collect())
    }

    /// The timing and the accuracy as a result file has them, in JSON.
    fn time(
        &self,
        py: Python,
        device: &Device,
        inputs: Inputs,
        mode: &str,
        samples: Option<usize>,
    ) -> PyResult<String> {
        let (gpu, arguments) = (&*device.gpu, self.arguments(py, &inputs, false)?.on_host());
        let Timed { timing, accuracy, plan } = work(py, || {
            let (mode, job) = (mode.parse()?, self.0.operation.job(&arguments)?);
            gpu.empty_cache()?;
            let context = gpu.context()?;
            let mut sampler = Sampler::new(context, Sampling { samples, warm_up: None })?;
            Ok(pollster::block_on(job.time(context, &mut sampler, mode)))
        })?
        .map_err(exception)?;
        Ok(json!({ "timing": timing, "accuracy": accuracy, "tier": plan.tier.to_string(), "notes": plan.notes }).to_string())
    }
}
