//! The tensors that `--input` arguments name.

use std::path::Path;
use wgsparse_gpu::{DType, Error, HostTensor, HostWeights, Result};

use super::saving::is_same_file;
use crate::container::Container;
use crate::matrix::scipy::VALUES;
use crate::matrix::{resembles_text, scipy};
use crate::say;
use crate::stored::Element;
use crate::stored::array::{Array, note_overflows};
use crate::text::printable;

/// The input that is a whole sparse matrix.
pub(super) const MATRIX: &str = "matrix";
/// A checkpoint holds hundreds of names; past this many, an error lists the nearest.
const MOST_NAMES_LISTED: usize = 40;

/// One `NAME=FILE[:KEY]` argument.
struct Named {
    name: String,
    file: Container,
    key: String,
}

/// Tensors by name. Each is read only when it is asked for.
pub struct Inputs {
    named: Vec<Named>,
    whole: Vec<Container>,
    convert_to: Option<DType>,
    /// Whether infinities and NaN are read as zeros.
    pub(super) is_made_finite: bool,
}

impl Inputs {
    /// Opens `FILE` and `NAME=FILE[:KEY]` arguments. Float tensors will be rounded to `convert_to`.
    pub fn open(arguments: &[String], convert_to: Option<DType>) -> Result<Self> {
        let (mut named, mut whole) = (Vec::new(), Vec::new());
        for argument in arguments {
            match split_name(argument) {
                Some((name, source)) => named.push(Named::open(name, source)?),
                None => whole.push(open_whole(argument)?),
            }
        }
        Ok(Self { named, whole, convert_to, is_made_finite: false })
    }

    /// Leaves the whole files' tensors of this name out, and says whether there were any.
    pub fn ignore(&mut self, name: &str) -> bool {
        let is_there = self.whole.iter().any(|file| file.has(name));
        self.whole.iter_mut().for_each(|file| file.names.retain(|own| own != name));
        is_there
    }

    /// The same inputs, with zeros for their infinities and NaN. They have been read before, and get no notes.
    pub fn made_finite(self) -> Self {
        Self { is_made_finite: true, ..self }
    }

    /// The whole files' tensors that are none of `known`, and that no `NAME=` argument takes.
    pub fn unused<'a>(&'a self, known: &'a [&str]) -> impl Iterator<Item = (&'a Path, &'a str)> {
        let tensors = self.whole.iter().flat_map(|file| file.names.iter().map(|key| (&*file.path, &**key)));
        tensors.filter(|&(path, key)| {
            let takes = |named: &Named| named.key == key && is_same_file(&named.file.path, path);
            !known.contains(&key) && !self.named.iter().any(takes)
        })
    }

    /// The whole files that hold none of `known`.
    pub fn idle_files<'a>(&'a self, known: &'a [&str]) -> impl Iterator<Item = &'a Path> {
        let holds = |file: &Container, name| file.has(name) || name == MATRIX && file.has(scipy::DATA);
        let idle = self.whole.iter().filter(move |file| !known.iter().any(|&name| holds(file, name)));
        idle.map(|file| &*file.path)
    }

    /// Fails on a `NAME=` argument that is none of `known`, which would be ignored otherwise.
    pub fn check_names(&self, known: &[&str]) -> Result<()> {
        let Some(unknown) = self.named.iter().find(|named| !known.iter().any(|name| named.gives(name)))
        else {
            return Ok(());
        };
        let taken = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        let problem = format!("the operator has no such input; it takes {taken}");
        Err(Error::tensor(&unknown.name, problem))
    }

    /// The type that float inputs are converted to, if one was asked for.
    pub fn wanted_type(&self) -> Option<DType> {
        self.convert_to
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.named.iter().map(|named| &named.file).chain(&self.whole).map(|file| file.path.as_path())
    }

    pub(super) fn whole_files(&self) -> &[Container] {
        &self.whole
    }

    /// Whether any argument gives this tensor.
    pub fn has(&self, name: &str) -> bool {
        self.is_named(name) || self.whole.iter().any(|file| file.has(name))
    }

    /// Whether a `NAME=` argument gives this tensor.
    pub fn is_named(&self, name: &str) -> bool {
        self.named.iter().any(|named| named.gives(name))
    }

    /// The one type that the plain float tensors among `names` will have, without reading them.
    pub fn float_type<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Option<DType>> {
        if self.convert_to.is_some() {
            return Ok(self.convert_to);
        }
        let float = |name| {
            let (file, key) = self.locate(name).ok()??;
            // A matrix's values take the type of the others.
            if key == scipy::DATA && scipy::is_matrix(file) {
                return None;
            }
            match file.element(key)? {
                Element::Float(dtype) => Some((dtype, format!("`{name}` is {dtype}"))),
                Element::F64 => Some((DType::F32, format!("`{name}` is float64"))),
                _ => None,
            }
        };
        let (dtypes, descriptions): (Vec<_>, Vec<_>) = names.filter_map(float).unzip();
        if dtypes.iter().any(|dtype| *dtype != dtypes[0]) {
            return Err(Error::invalid(format!(
                "the float inputs differ in type: {}; convert them all with --dtype f32, f16 or bf16",
                descriptions.join(", ")
            )));
        }
        Ok(dtypes.first().copied())
    }

    /// Whether the plain tensors among `names` hold no infinity and no NaN, as their files store them.
    pub fn are_finite(&self, names: &[&str]) -> bool {
        names.iter().all(|&name| match name {
            MATRIX => {
                self.matrix().ok().flatten().iter().flat_map(|matrix| &matrix.values).all(|v| v.is_finite())
            }
            _ => self.find(name).ok().flatten().is_none_or(|array| array.is_finite()),
        })
    }

    pub fn float(&self, name: &str) -> Result<HostTensor> {
        self.required(name, self.optional_float(name)?)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<HostTensor>> {
        self.optional_as(name, self.convert_to)
    }

    /// A quantized tensor as it is, and any other as [`Inputs::optional_float`] gives it.
    pub fn optional_weights(&self, name: &str) -> Result<Option<HostWeights>> {
        if let Some((file, key)) = self.locate(name)?
            && let Some(weights) = file.quantized(key)?
        {
            return Ok(Some(weights));
        }
        Ok(self.optional_float(name)?.map(HostWeights::from))
    }

    /// A tensor that is f32 whatever the type of the others.
    pub fn optional_f32(&self, name: &str) -> Result<Option<HostTensor>> {
        self.optional_as(name, Some(DType::F32))
    }

    /// Any integer type, as i32.
    pub fn index(&self, name: &str) -> Result<HostTensor> {
        self.required(name, self.optional_index(name)?)
    }

    pub fn optional_index(&self, name: &str) -> Result<Option<HostTensor>> {
        let array = self.find(name)?;
        array.map(|array| array.to_index(name)).transpose()
    }

    /// Bool or any integer type, as i32 zeros and ones.
    pub fn mask(&self, name: &str) -> Result<HostTensor> {
        self.required(name, self.find(name)?)?.to_mask(name)
    }

    /// What a mask adds to scores of this type: a float mask itself, and else 0, or −∞ where it is false.
    pub fn optional_additive_mask(&self, name: &str, dtype: DType) -> Result<Option<HostTensor>> {
        let element = self.locate(name)?.and_then(|(file, key)| file.element(key));
        if !matches!(element, Some(Element::Bool | Element::Integer { .. })) {
            return self.optional_float(name);
        }
        self.find(name)?.map(|array| array.to_additive_mask(name, dtype)).transpose()
    }

    fn optional_as(&self, name: &str, convert_to: Option<DType>) -> Result<Option<HostTensor>> {
        let Some(array) = self.find(name)? else {
            return Ok(None);
        };
        let (element, overflows) = (array.element, array.overflows_in(convert_to));
        let tensor = array.into_float(name, convert_to)?;
        if self.is_made_finite {
            return Ok(Some(tensor));
        }
        if element == Element::F64 {
            say!("note: tensor `{name}` is float64 and is read as {}", tensor.dtype());
        }
        note_overflows(name, overflows, tensor.dtype());
        Ok(Some(tensor))
    }

    fn find(&self, name: &str) -> Result<Option<Array>> {
        let Some((file, key)) = self.locate(name)? else {
            return Ok(None);
        };
        let mut array = file.read(key)?;
        array.check_extent(name)?;
        if (array.element, self.convert_to) == (Element::Untyped, Some(DType::Bf16)) {
            array.element = Element::Float(DType::Bf16);
        }
        if self.is_made_finite {
            array.zero_non_finite();
        }
        Ok(Some(array))
    }

    /// The file and the key of a tensor.
    pub(super) fn locate<'a>(&'a self, name: &'a str) -> Result<Option<(&'a Container, &'a str)>> {
        let named = self.named.iter().filter(|named| named.gives(name));
        let mut sources: Vec<_> = named.map(|named| (&named.file, &*named.key)).collect();
        let mut advice = "give it once".to_owned();
        if sources.is_empty() && name != MATRIX {
            // A matrix file that was not written by SciPy may have our name for its values.
            let matrices = self.named.iter().filter(|named| name == VALUES && named.name == MATRIX);
            let files = self.whole.iter().chain(matrices.map(|named| &named.file));
            let holders = files.filter(|file| file.has(name));
            sources.extend(holders.map(|file| (file, name)));
            if sources.is_empty() && name == VALUES {
                // A SciPy file's `data` is read with the rest of its matrix.
                let holders =
                    self.whole.iter().filter(|file| file.has(scipy::DATA) && !scipy::is_matrix(file));
                sources.extend(holders.map(|file| (file, scipy::DATA)));
            }
            advice = format!("choose one with --input {name}=FILE");
        }
        match sources[..] {
            [] => Ok(None),
            [source] => Ok(Some(source)),
            [(first, _), (second, _), ..] => {
                let (first, second) = (first.path.display(), second.path.display());
                let problem = format!("it is given twice, by {first} and by {second}; {advice}");
                Err(Error::tensor(name, problem))
            }
        }
    }

    pub fn required<T>(&self, name: &str, found: Option<T>) -> Result<T> {
        found.ok_or_else(|| {
            let named = self.named.iter().map(|named| &named.name);
            let there = named.chain(self.whole.iter().flat_map(|file| &file.names));
            let there = list_names(there, name);
            let otherwise = if name == "indptr" { ", or a whole matrix with matrix=FILE" } else { "" };
            let advice = format!("give it with --input {name}=FILE[:KEY]{otherwise}");
            Error::tensor(name, format!("missing; the inputs hold {there}; {advice}"))
        })
    }
}

impl Named {
    fn open(name: &str, source: &str) -> Result<Self> {
        let (path, key) = split_key(source);
        if path.is_empty() {
            return Err(Error::tensor(name, "no file follows the `=`"));
        }
        if name == MATRIX {
            if let Some(key) = key {
                return Err(Error::file(path, format!("a matrix is a whole file; leave out `:{key}`")));
            }
            let file = Container::open_matrix(Path::new(path))?;
            return Ok(Self { name: name.to_owned(), key: String::new(), file });
        }
        let file = open_tensors(path)?;
        let own_name = match name {
            VALUES if !file.has(name) && file.has(scipy::DATA) => scipy::DATA,
            scipy::DATA if !file.has(name) && file.has(VALUES) => VALUES,
            _ => name,
        };
        let wanted = key.unwrap_or(own_name);
        let key = match (key, &file.names[..]) {
            (Some(key), _) if file.is_npy() => {
                let problem = format!("an npy file holds one unnamed tensor; leave out `:{key}`");
                return Err(Error::file(path, problem));
            }
            _ if file.is_npy() || file.has(wanted) => wanted,
            (None, [only]) => only,
            (_, names) => {
                let there = list_names(names.iter(), wanted);
                let advice = format!("choose one with {name}=FILE:KEY");
                let problem = format!("no tensor `{wanted}`; the file holds {there}; {advice}");
                return Err(Error::file(path, problem));
            }
        };
        Ok(Self { name: name.to_owned(), key: key.to_owned(), file })
    }

    fn gives(&self, name: &str) -> bool {
        self.name == name || (self.name == scipy::DATA && name == VALUES)
    }
}

fn open_tensors(path: &str) -> Result<Container> {
    Container::open(Path::new(path), |start| {
        if resembles_text(start) { "; a CSR operator takes a matrix as matrix=FILE" } else { "" }
    })
}

fn open_whole(path: &str) -> Result<Container> {
    let file = open_tensors(path)?;
    if file.is_npy() {
        let problem = format!("an npy file does not name its tensor; use --input NAME={path}");
        return Err(Error::file(path, problem));
    }
    Ok(file)
}

/// Splits `NAME=SOURCE`, unless the whole argument is a path.
fn split_name(argument: &str) -> Option<(&str, &str)> {
    let (name, source) = argument.split_once('=')?;
    let is_name = !name.is_empty() && !name.contains(std::path::is_separator);
    (is_name && !Path::new(argument).exists()).then_some((name, source))
}

/// Splits `FILE[:KEY]` after the longest path that exists: both parts may hold colons.
fn split_key(source: &str) -> (&str, Option<&str>) {
    let splits = source.rmatch_indices(':');
    let splits = splits.map(|(at, _)| (&source[..at], Some(&source[at + 1..])));
    let mut readings = std::iter::once((source, None)).chain(splits);
    let existing = readings.find(|(path, _)| Path::new(path).exists());
    existing.unwrap_or((source, None))
}

fn list_names<'a>(names: impl Iterator<Item = &'a String>, wanted: &str) -> String {
    let mut names: Vec<String> = names.map(|name| printable(name)).collect();
    names.sort();
    names.dedup();
    let left_out = names.len().saturating_sub(MOST_NAMES_LISTED);
    if left_out > 0 {
        let unlikeness = |name: &String| 1.0 - strsim::sorensen_dice(name, wanted);
        names.sort_by_cached_key(|name| (unlikeness(name) * 1e6) as u32);
        let nearest = names[..MOST_NAMES_LISTED].join(", ");
        format!("{nearest} and {left_out} more")
    } else if names.is_empty() {
        "no tensors".to_owned()
    } else {
        names.join(", ")
    }
}
