//! The npz files of `scipy.sparse.save_npz`.
//!
//! An array may unpack to a thousand times its size, so its shape is checked before it is read.

use wgsparse_gpu::Result;
use wgsparse_ops::csr::Pattern;

use super::entries::{Entries, check_size, check_start_count, check_starts, owners, with_room};
use super::{Contents, Parsed, problem_of};
use crate::container::Container;
use crate::say;
use crate::stored::Element;
use crate::stored::array::Array;

pub const DATA: &str = "data";
/// Our name for `data`, which a file may use too.
pub const VALUES: &str = "values";

/// The sparse format that the file names, if it is SciPy's.
pub fn format_of(file: &Container) -> Result<Option<String>> {
    let has_shape = file.has("shape");
    if !(file.has("format") && (file.has("indptr") || has_shape && file.has(DATA))) {
        return Ok(None);
    }
    let format = file.string("format")?.map(|format| format.to_ascii_lowercase());
    // Without a shape, CSR's arrays are just tensors. Any other format's would be misread as such.
    Ok(format.filter(|format| has_shape || ["csc", "bsr"].contains(&format.as_str())))
}

pub fn is_matrix(file: &Container) -> bool {
    matches!(format_of(file), Ok(Some(_)))
}

pub(super) fn read(file: &Container) -> Parsed<Contents> {
    let format = format_of(file).map_err(problem_of)?.ok_or(
        "this holds tensors, but not the `format` and `shape` of a matrix from scipy.sparse.save_npz",
    )?;
    let reader = match format.as_str() {
        "csr" => Reader::csr,
        "csc" => Reader::csc,
        "coo" => Reader::coo,
        "bsr" => Reader::bsr,
        other => {
            return Err(format!(
                "the sparse format `{other}` is not supported; save the matrix's `.tocsr()`"
            ));
        }
    };
    if let dimensions @ 5.. = length(file, "shape")? {
        return Err(format!("its `shape` has {dimensions} sizes, which is not a matrix's"));
    }
    let sizes = list(file, "shape")?;
    let shape = match sizes[..] {
        [rows @ (0..), cols @ (0..)] => [rows as usize, cols as usize],
        _ => return Err(format!("its `shape` is {sizes:?}, which is not a matrix's")),
    };
    let data = file.has(DATA).then(|| file.shape(DATA)).transpose().map_err(problem_of)?;
    let is_bool = file.element(DATA) == Some(Element::Bool);
    let mut contents = reader(&Reader { file, shape, data })?;
    if !file.has(DATA) && !file.has(VALUES) {
        say!("note: {} has no `data`, so its entries are ones", file.path.display());
    }
    if is_bool {
        // In SciPy, true plus true is true.
        contents.values.iter_mut().for_each(|value| *value = value.min(1.0));
    }
    Ok(contents)
}

fn array(file: &Container, key: &str) -> Parsed<Array> {
    file.read(key).map_err(problem_of)
}

fn length(file: &Container, key: &str) -> Parsed<usize> {
    match file.shape(key).map_err(problem_of)?[..] {
        [length] => Ok(length),
        ref shape => Err(format!("tensor `{key}`: expected one dimension, got the shape {shape:?}")),
    }
}

/// The elements of an array whose shape has been checked.
fn list(file: &Container, key: &str) -> Parsed<Vec<i32>> {
    array(file, key)?.to_i32(key).map_err(problem_of)
}

fn check_indices(key: &str, indices: &[i32], what: &str, count: usize) -> Parsed<()> {
    match indices.iter().position(|&index| index < 0 || index as usize >= count) {
        Some(at) => {
            Err(format!("tensor `{key}`: entry {at} is {}, outside the {what} 0..{count}", indices[at]))
        }
        None => Ok(()),
    }
}

struct Reader<'a> {
    file: &'a Container,
    shape: [usize; 2],
    /// The shape of `data`.
    data: Option<Vec<usize>>,
}

impl Reader<'_> {
    /// Keeps the file's order and repeats, so that its `data` and the results line up.
    fn csr(&self) -> Parsed<Contents> {
        let [rows, cols] = self.shape;
        let (indptr, indices) = self.compressed(rows, "columns", cols)?;
        // `indptr` is in the file, so any number of rows is paid for.
        check_size(self.shape, indices.len().max(rows))?;
        let pattern = Pattern::new(cols, &indptr, &indices).map_err(problem_of)?;
        Ok(Contents { pattern, values: self.values(&[indices.len()])?, stored: None })
    }

    fn csc(&self) -> Parsed<Contents> {
        let (indptr, indices) = self.compressed(self.shape[1], "rows", self.shape[0])?;
        let positions = indices.iter().zip(owners(&indptr)).map(|(&row, col)| [row as usize, col]);
        self.convert("csc", &[indices.len()], positions)
    }

    fn coo(&self) -> Parsed<Contents> {
        let (keys, rows, cols) = if self.file.has("coords") {
            let shape = self.file.shape("coords").map_err(problem_of)?;
            let [2, count] = shape[..] else {
                return Err(format!("tensor `coords`: expected the shape [2, nnz], got {shape:?}"));
            };
            self.check_data(&[count])?;
            let mut rows = list(self.file, "coords")?;
            let cols = rows.split_off(count);
            (["coords[0]", "coords[1]"], rows, cols)
        } else {
            let (rows, cols) = (length(self.file, "row")?, length(self.file, "col")?);
            if rows != cols {
                return Err(format!("`row` has {rows} entries, but `col` has {cols}"));
            }
            self.check_data(&[rows])?;
            (["row", "col"], list(self.file, "row")?, list(self.file, "col")?)
        };
        check_indices(keys[0], &rows, "rows", self.shape[0])?;
        check_indices(keys[1], &cols, "columns", self.shape[1])?;
        self.convert(
            "coo",
            &[rows.len()],
            rows.iter().zip(&cols).map(|(&row, &col)| [row as usize, col as usize]),
        )
    }

    /// Every element of a stored block is an entry, zero or not.
    fn bsr(&self) -> Parsed<Contents> {
        let ([rows, cols], stored) = (self.shape, self.data.as_deref().unwrap_or_default());
        let &[_, height @ (1..), width @ (1..)] = stored else {
            return Err(format!("tensor `data`: expected the shape [blocks, R, C], got {stored:?}"));
        };
        if rows % height != 0 || cols % width != 0 {
            return Err(format!("blocks of {height} × {width} do not fill a matrix of {rows} × {cols}"));
        }
        let (indptr, indices) = self.compressed(rows / height, "block columns", cols / width)?;
        let positions = owners(&indptr).zip(&indices).flat_map(|(row, &col)| {
            (0..height * width).map(move |at| [row * height + at / width, col as usize * width + at % width])
        });
        self.convert("bsr", &[indices.len(), height, width], positions)
    }

    /// `indptr` for so many `lines`, and `indices` below `across`.
    fn compressed(&self, lines: usize, what: &str, across: usize) -> Parsed<(Vec<i32>, Vec<i32>)> {
        let in_indptr = |problem| format!("tensor `indptr`: {problem}");
        check_start_count(length(self.file, "indptr")?, lines).map_err(in_indptr)?;
        let indptr = list(self.file, "indptr")?;
        check_starts(&indptr, lines, length(self.file, "indices")?).map_err(in_indptr)?;
        let indices = list(self.file, "indices")?;
        check_indices("indices", &indices, what, across)?;
        Ok((indptr, indices))
    }

    fn check_data(&self, shape: &[usize]) -> Parsed<()> {
        match self.data.as_ref().filter(|&stored| stored != shape) {
            Some(stored) => {
                Err(format!("tensor `data`: the indices call for the shape {shape:?}, not {stored:?}"))
            }
            None => Ok(()),
        }
    }

    fn values(&self, shape: &[usize]) -> Parsed<Vec<f64>> {
        self.check_data(shape)?;
        if self.data.is_some() {
            return array(self.file, DATA)?.to_f64(DATA).map_err(problem_of);
        }
        let mut ones = with_room(shape[0])?;
        ones.resize(shape[0], 1.0);
        Ok(ones)
    }

    fn convert(
        &self,
        format: &str,
        shape: &[usize],
        positions: impl Iterator<Item = [usize; 2]>,
    ) -> Parsed<Contents> {
        let values = self.values(shape)?;
        let mut entries = Entries::with_room(self.shape, values.len())?;
        positions.zip(values).try_for_each(|([row, col], value)| entries.push(row, col, value))?;
        entries.into_csr(Some(format))
    }
}
