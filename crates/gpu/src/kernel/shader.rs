//! Assembles WGSL from the embedded templates; `docs/contributing/shader-library.md` describes their language.
//!
//! `{{ input("a") }}` and `{{ output("c") }}` declare a tensor and its accessors (`shaders/lib/tensor.wgsl`); a second
//! argument names the WGSL type to address it in. Sizes that a call may change are `var<uniform> params` at binding 0.

use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use crate::kernel::constants::Constants;
use crate::kernel::templates::Templates;
use crate::kernel::unroll::unroll;
use crate::{DType, Error, Number, Result, lock};

pub(crate) const PARAMS_BINDING: u32 = 0;
pub(crate) const PLACEMENTS_BINDING: u32 = 1;
pub(crate) const UNIFORM_BINDINGS: u32 = 2;
const FIRST_TENSOR_BINDING: usize = UNIFORM_BINDINGS as usize;

/// A shader file and the constants to assemble it with.
#[derive(Clone, Debug)]
pub struct Shader {
    pub(crate) name: &'static str,
    pub(crate) path: &'static str,
    /// The application's template. Without one, `path` names an embedded template.
    pub(crate) text: Option<&'static str>,
    pub(crate) dtype: Option<DType>,
    pub(crate) constants: Constants,
    pub(crate) pieces: BTreeMap<&'static str, usize>,
    pub(crate) arrays: BTreeSet<&'static str>,
    pub(crate) detail: String,
    pub(crate) params: Vec<(&'static str, Number)>,
    /// Empty unless its sizes are to be fixed.
    pub(crate) widths: Vec<(&'static str, usize)>,
}

/// A tensor that a shader declared.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub name: String,
    pub writable: bool,
    pub first_binding: u32,
    pub pieces: usize,
    /// Whether the pieces are one binding array, in the second bind group: wgpu keeps those apart from uniforms.
    pub is_array: bool,
    /// The bytes of the type that the shader addresses it in.
    pub unit: usize,
}

impl Shader {
    /// A kernel from the application's own template. `name` labels it in plans and errors.
    ///
    /// It is compiled with wgpu's bounds checks, so no mistake in it can reach another buffer.
    pub fn from_template(name: &'static str, text: &'static str) -> Self {
        Self { text: Some(text), ..Self::new(name, name) }
    }

    /// A kernel from an embedded template, which is trusted to stay in bounds if it is launched rightly.
    #[doc(hidden)]
    pub fn new(name: &'static str, path: &'static str) -> Self {
        Self {
            name,
            path,
            text: None,
            dtype: None,
            constants: Constants::default(),
            pieces: BTreeMap::new(),
            arrays: BTreeSet::new(),
            detail: String::new(),
            params: Vec::new(),
            widths: Vec::new(),
        }
    }

    /// Its label.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Gives the kernel its compile-time parameters, which are the fields of one struct.
    ///
    /// The template sees each under its name in capitals, and a number or a boolean is also a WGSL `const`.
    ///
    /// # Panics
    ///
    /// If `constants` does not serialize as a struct.
    pub fn constants(self, constants: impl Serialize) -> Self {
        Self { constants: Constants::of(constants), ..self }
    }

    /// Overrides the plan's element type. Kernels that touch only indices use f32, and so compile once.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Lets a tensor span up to `pieces` bindings; any other must fit one.
    pub fn spanning(mut self, tensor: &'static str, pieces: usize) -> Self {
        self.pieces.insert(tensor, pieces);
        self
    }

    /// Like [`Shader::spanning`], for an input whose pieces are indexed instead of branched among.
    /// Its one accessor is `load_NAME_from`.
    pub fn array(mut self, tensor: &'static str, pieces: usize) -> Self {
        self.arrays.insert(tensor);
        self.spanning(tensor, pieces)
    }

    /// Sets a member of `params` for every launch.
    pub fn param(mut self, name: &'static str, value: impl Into<Number>) -> Self {
        self.params.push((name, value.into()));
        self
    }

    /// Compiles in every [`Shader::param`] and the pitches of tensors with these columns, if all are powers of two.
    /// The template must declare its `params` through `lib/params.wgsl`. See `fixed.rs`.
    #[doc(hidden)]
    pub fn fixing(mut self, widths: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        self.widths.extend(widths);
        self
    }

    /// Describes the tile or other choice, for the plan.
    pub fn detail(mut self, detail: impl ToString) -> Self {
        self.detail = detail.to_string();
        self
    }

    /// The WGSL text, and the tensors that it declares.
    pub(crate) fn assemble(&self, templates: &Arc<Templates>) -> Result<(String, Vec<Slot>)> {
        let slots = Arc::new(Mutex::new(Vec::<Slot>::new()));
        let declare = |writable: bool| {
            let (slots, pieces, is_f32) =
                (Arc::clone(&slots), self.pieces.clone(), self.dtype == Some(DType::F32));
            let templates = Arc::clone(templates);
            let (arrays, fixed) = (self.arrays.clone(), self.constants.get("FIXED").cloned());
            Value::from_function(move |name: String, element: Option<String>| {
                let element = element.unwrap_or_else(|| "vec4<u32>".into());
                let mut slots = lock(&slots);
                let pieces = pieces.get(name.as_str()).copied().unwrap_or(1);
                let is_array = arrays.contains(name.as_str());
                // wgpu renumbers a group's bindings without gaps, except in SPIR-V that it only passes on.
                let earlier = slots.iter().filter(|slot| slot.is_array == is_array);
                let first_binding = match is_array {
                    true => earlier.count(),
                    false => FIRST_TENSOR_BINDING + earlier.map(|slot| slot.pieces).sum::<usize>(),
                };
                let lanes = element.strip_prefix("vec").and_then(|rest| rest.chars().next()?.to_digit(10));
                let scalar = if element == "f16" { 2 } else { 4 };
                let unit = scalar * lanes.map_or(1, u32::next_power_of_two) as usize;
                slots.push(Slot {
                    name: name.clone(),
                    writable,
                    first_binding: first_binding as u32,
                    pieces,
                    is_array,
                    unit,
                });
                let (index, access) = (slots.len(), if writable { "read_write" } else { "read" });
                let variables: Vec<_> = (0..pieces)
                    .map(|piece| if piece == 0 { name.clone() } else { format!("{name}_{piece}") })
                    .collect();
                let pitch =
                    fixed.as_ref().and_then(|fixed| Some(fixed["pitches"][&name].as_u64()? / unit as u64));
                let declaration = templates.environment.get_template("lib/tensor.wgsl")?;
                declaration.render(
                    context! { name, variables, element, access, pieces, is_array, first_binding, index, pitch, IS_F32 => is_f32 },
                )
            })
        };
        let mut values: BTreeMap<&str, Value> =
            self.constants.iter().map(|(name, value)| (&**name, Serde(value).into())).collect();
        values.insert("input", declare(false));
        values.insert("output", declare(true));
        let render = |path: &str, text: Option<&str>, values: &BTreeMap<&str, Value>| {
            let (environment, values) = (&templates.environment, values.clone());
            let rendered = match text {
                Some(text) => environment.render_named_str(path, text, values),
                None => environment.get_template(path).and_then(|template| template.render(values)),
            };
            rendered.map_err(|error| {
                // The last of the causes names the included file and its line.
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Error::Validation(format!("assembling {}: {:#}", self.path, causes.last().unwrap_or(&error)))
            })
        };
        let body = render(self.path, self.text, &values)?;
        let slots = lock(&slots).clone();
        values.insert("TENSOR_COUNT", slots.len().into());
        values.insert("HAS_BINDING_ARRAYS", slots.iter().any(|slot| slot.is_array).into());
        values.insert("LITERALS", Serde(self.constants.literals()).into());
        Ok((unroll(self.path, render("lib/prelude.wgsl", None, &values)? + &body)?, slots))
    }
}
