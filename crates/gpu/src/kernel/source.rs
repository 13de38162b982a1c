//! A rendered kernel: the text that is compiled, and the SPIR-V that is made of it.

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use std::fmt::{self, Write};

use crate::kernel::spirv;
use crate::{DType, Error, Result};

/// The rendered lines that a compile error shows on each side of its place.
const CONTEXT_LINES: usize = 4;

/// A kernel's template, rendered for one plan.
#[derive(PartialEq, Eq, Hash)]
pub struct Source {
    /// The template that it was rendered from.
    pub path: &'static str,
    /// The text that is compiled.
    pub wgsl: String,
    /// Set if the driver gets SPIR-V from [`spirv`], with operands of this type.
    pub(crate) amended_to: Option<DType>,
}

impl Source {
    /// The SPIR-V that the driver is handed, unless wgpu translates the WGSL itself.
    pub fn amended_spirv(&self) -> Result<Option<Vec<u32>>> {
        let Some(dtype) = self.amended_to else { return Ok(None) };
        let (module, info) = parse(self.path, &self.wgsl)?;
        spirv::compile(&module, &info, dtype).map(Some)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("path", &self.path).finish_non_exhaustive()
    }
}

pub(crate) fn parse_unvalidated(path: &str, wgsl: &str) -> Result<naga::Module> {
    naga::front::wgsl::parse_str(wgsl).map_err(|error| {
        refuse(wgsl, error.emit_to_string_with_path(wgsl, &label(path)), error.location(wgsl))
    })
}

pub(crate) fn parse(path: &str, wgsl: &str) -> Result<(naga::Module, ModuleInfo)> {
    let module = parse_unvalidated(path, wgsl)?;
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(|error| {
            // The first span is a whole function, and the last the expression at fault.
            let place = error.spans().last().map(|(span, _)| span.location(wgsl));
            refuse(wgsl, error.emit_to_string_with_path(wgsl, &label(path)), place)
        })?;
    Ok((module, info))
}

fn label(path: &str) -> String {
    format!("{path} as rendered")
}

fn refuse(wgsl: &str, diagnostic: String, place: Option<naga::SourceLocation>) -> Error {
    let lines = place.map(|place| lines_around(wgsl, place.line_number as usize));
    Error::Validation(diagnostic + &lines.unwrap_or_default())
}

/// No file has the rendered lines, so the error carries them.
fn lines_around(wgsl: &str, number: usize) -> String {
    let mut text = String::from("the rendered lines around it:\n");
    for (at, line) in (1usize..).zip(wgsl.lines()).filter(|(at, _)| at.abs_diff(number) <= CONTEXT_LINES) {
        let _ = writeln!(text, "{} {at:4} | {line}", if at == number { '>' } else { ' ' });
    }
    text
}

#[cfg(test)]
mod tests {
    use crate::testing::{self, assert_error};
    use crate::{DType, Planner, Shader};

    #[test]
    fn a_compile_error_shows_the_rendered_lines() {
        let mut planner = Planner::new(&testing::context(), DType::F32);
        let template =
            "#for i in range(2)\nconst C{{ i }} = {{ i }}u;\n#endfor\nconst WRONG = no_such_name;\n";
        assert_error(
            planner.kernel(Shader::from_template("own", template)),
            &["own as rendered", "| const WRONG = no_such_name;", "| const C1 = 1u;"],
        );
    }
}
