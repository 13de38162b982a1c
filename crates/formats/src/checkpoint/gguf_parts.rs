//! The files of a GGUF model: one, or parts named `NAME-00001-of-00003.gguf`.

use serde_json::{Map, Value};
use std::path::{Path, PathBuf};
use wgsparse_gpu::Result;

use super::settings::Settings;
use super::store::Listed;
use crate::gguf::{Header, recognises};
use crate::stored::Tensors;
use crate::stored::file::{DataFile, fault};

/// The first part's keys, and the tensors of all. Only a part's own header says what it holds, so all are needed.
pub(super) fn open(first: &Path) -> Result<(Header, Listed)> {
    let mut listed = Listed { paths: Vec::new(), tensors: Tensors::new() };
    let header = add(&mut listed, first)?;
    let (number, count) = position(first, &header.keys)?;
    if number != 0 {
        let name =
            sibling(first, number, count, 0).unwrap_or_else(|| format!("NAME{}", ending(0, count)).into());
        let problem = format!("this is part {} of {count}; give the first, {}", number + 1, name.display());
        return Err(fault(first, problem));
    }
    for number in 1..count {
        let path = sibling(first, 0, count, number).ok_or_else(|| {
            let ending = ending(0, count);
            fault(first, format!("it has {count} parts, which are found only if its name ends in {ending}"))
        })?;
        if matches!(path.try_exists(), Ok(false)) {
            return Err(fault(&path, format!("part {} of {count} is missing", number + 1)));
        }
        let (found, of) = position(&path, &add(&mut listed, &path)?.keys)?;
        if (found, of) != (number, count) {
            return Err(fault(
                &path,
                format!("this is part {} of {of}, not {} of {count}", found + 1, number + 1),
            ));
        }
    }
    let (settings, held) = (Settings::new(first, &header.keys), listed.tensors.len());
    if count > 1 && settings.count("split.tensors.count", Some(held))? != held {
        return Err(settings.refuse("split.tensors.count", format!("the parts hold {held} tensors")));
    }
    Ok((header, listed))
}

/// Moves a file's tensors to `listed`, and gives the rest of its header.
fn add(listed: &mut Listed, path: &Path) -> Result<Header> {
    let file = DataFile::open(path)?;
    file.require_format(recognises, "a GGUF file; for a Hugging Face model, give its directory")?;
    let mut header = Header::read(&file)?;
    for (name, tensor) in std::mem::take(&mut header.tensors) {
        if let Some(twin) = listed.tensors.insert(name, tensor) {
            return Err(twin.fault(format!("it is in {} too", path.display())));
        }
    }
    listed.paths.push(path.to_owned());
    Ok(header)
}

/// A part's number from zero, and the number of parts. A merged file says that it has none.
fn position(path: &Path, keys: &Map<String, Value>) -> Result<(usize, usize)> {
    let settings = Settings::new(path, keys);
    Ok((settings.count("split.no", Some(0))?, settings.count("split.count", Some(1))?.max(1)))
}

fn ending(number: usize, count: usize) -> String {
    format!("-{:05}-of-{count:05}.gguf", number + 1)
}

/// The path of part `wanted`, from that of part `number`.
fn sibling(path: &Path, number: usize, count: usize, wanted: usize) -> Option<PathBuf> {
    let stem = path.file_name()?.to_str()?.strip_suffix(&ending(number, count))?;
    Some(path.with_file_name(format!("{stem}{}", ending(wanted, count))))
}
