//! The files of a GGUF model: one, or parts named `NAME-00001-of-00003.gguf`.

use serde_json::{Map, Value};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Header, recognises};
use crate::checkpoint::file::{DataFile, fault};
use crate::checkpoint::settings::Settings;
use crate::checkpoint::stored::{Listed, Stored, Tensors};
use wgsparse_gpu::Result;

/// The first part's keys, and the tensors of all. Only a part's own header says what it holds, so all are needed.
pub(super) fn open(first: &Path) -> Result<(Map<String, Value>, Listed)> {
    let mut listed = Listed { paths: Vec::new(), tensors: Tensors::new() };
    let keys = add(&mut listed, first)?;
    let (number, count) = position(first, &keys)?;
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
        let (found, of) = position(&path, &add(&mut listed, &path)?)?;
        if (found, of) != (number, count) {
            return Err(fault(
                &path,
                format!("this is part {} of {of}, not {} of {count}", found + 1, number + 1),
            ));
        }
    }
    let (settings, held) = (Settings::new(first, &keys), listed.tensors.len());
    if count > 1 && settings.count("split.tensors.count", Some(held))? != held {
        return Err(settings.refuse("split.tensors.count", format!("the parts hold {held} tensors")));
    }
    Ok((keys, listed))
}

/// Adds a file's tensors, and gives its keys.
fn add(listed: &mut Listed, path: &Path) -> Result<Map<String, Value>> {
    let file = Arc::new(DataFile::open(path)?);
    let reader = file.reader(recognises, "a GGUF file; for a Hugging Face model, give its directory")?;
    let header = Header::read(reader, file.length).map_err(|problem| file.fault(problem))?;
    for (name, entry) in header.tensors {
        if let Some(twin) = listed.tensors.insert(name.clone(), Stored { name, entry, file: file.clone() }) {
            return Err(twin.fault(format!("it is in {} too", path.display())));
        }
    }
    listed.paths.push(path.to_owned());
    Ok(header.keys)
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
