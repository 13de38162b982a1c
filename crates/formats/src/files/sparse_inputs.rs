//! The matrix file among a run's inputs, and the tensors that have a value for each of its entries.

use wgsparse_gpu::host::shape::with_cols;
use wgsparse_gpu::{DType, Error, HostTensor, Result};
use wgsparse_ops::csr::Pattern;

use super::inputs::{Inputs, MATRIX};
use super::saving::is_same_file;
use crate::container::Container;
use crate::matrix::scipy::VALUES;
use crate::matrix::{SparseMatrix, StoredOrder, scipy};

const PATTERN_NAMES: [&str; 2] = ["indptr", "indices"];

impl Inputs {
    /// The matrix of `matrix=FILE`, or of a SciPy file that is given whole or array by array.
    pub fn matrix(&self) -> Result<Option<SparseMatrix>> {
        self.matrix_file()?.map(|file| self.read_matrix(file)).transpose()
    }

    fn read_matrix(&self, file: &Container) -> Result<SparseMatrix> {
        let mut matrix = SparseMatrix::read(file)?;
        if self.is_made_finite {
            let stored = matrix.stored.iter_mut().flat_map(|stored| &mut stored.data);
            matrix
                .values
                .iter_mut()
                .chain(stored)
                .filter(|value| !value.is_finite())
                .for_each(|value| *value = 0.0);
        }
        Ok(matrix)
    }

    fn matrix_file(&self) -> Result<Option<&Container>> {
        let named_list = PATTERN_NAMES.into_iter().find(|name| self.is_named(name));
        if self.is_named(MATRIX) {
            return match named_list {
                Some(name) => Err(Error::tensor(name, "it is given twice, by `matrix=` too; give it once")),
                None => Ok(self.locate(MATRIX)?.map(|(file, _)| file)),
            };
        }
        if named_list.is_none()
            && let Some(file) = self.whole_scipy_file()?
        {
            return Ok(Some(file));
        }
        let sources = [self.locate("indptr")?, self.locate("indices")?];
        if let [Some((file, "indptr")), Some((other, "indices"))] = sources
            && is_same_file(&file.path, &other.path)
            && scipy::format_of(file)?.is_some()
        {
            return Ok(Some(file));
        }
        for (name, source) in PATTERN_NAMES.into_iter().zip(sources) {
            if let Some((file, key)) = source
                && let Some(format) = scipy::format_of(file)?.filter(|format| format != "csr")
            {
                let path = file.path.display();
                let problem = format!("`{key}` of {path} is part of a {format} matrix, not of a CSR one");
                return Err(Error::tensor(name, format!("{problem}; give it all with matrix={path}")));
            }
        }
        Ok(None)
    }

    fn whole_scipy_file(&self) -> Result<Option<&Container>> {
        let mut holders = Vec::new();
        for file in self.whole_files() {
            let is_scipy = scipy::format_of(file)?.is_some();
            if is_scipy || PATTERN_NAMES.iter().any(|name| file.has(name)) {
                holders.push((file, is_scipy));
            }
        }
        match holders[..] {
            _ if holders.iter().all(|(_, is_scipy)| !is_scipy) => Ok(None),
            [(first, _), (second, _), ..] => {
                let (first, second) = (first.path.display(), second.path.display());
                let advice = "choose one with --input matrix=FILE";
                Err(Error::tensor(MATRIX, format!("it is given twice, by {first} and by {second}; {advice}")))
            }
            _ => Ok(holders.first().map(|(file, _)| *file)),
        }
    }

    /// Whether `values` is given apart from the matrix file's own.
    pub fn overrides_values(&self) -> Result<bool> {
        let Some((file, key)) = self.locate(VALUES)? else { return Ok(false) };
        Ok(key != scipy::DATA
            || !self.matrix_file()?.is_some_and(|matrix| is_same_file(&matrix.path, &file.path)))
    }

    /// A tensor of one value an entry, in the order of `pattern`, which is `matrix`'s if there is one.
    /// If it is a SciPy file's `data`, it is rounded to `dtype`.
    pub fn entries(
        &self,
        name: &str,
        pattern: &Pattern,
        matrix: Option<&SparseMatrix>,
        dtype: DType,
    ) -> Result<Option<HostTensor>> {
        let Some((file, key)) = self.locate(name)? else { return Ok(None) };
        let path = file.path.display();
        let differs = || Error::tensor(name, format!("the entries of {path} are not those of the pattern"));
        let format = scipy::format_of(file)?;
        if let Some(format) = format.as_ref().filter(|_| key == scipy::DATA) {
            let own = self.read_matrix(file)?;
            let rows = &own.pattern.sparsity.by_row;
            // A CSR file's `data` also serves a pattern whose `indices` the user has replaced.
            let is_usable =
                has_lists(pattern, [&rows.starts, &rows.indices]) || format == "csr" && matrix.is_none();
            return if is_usable { own.values_as(name, dtype).map(Some) } else { Err(differs()) };
        }

        let tensor = self.float(name)?;
        let Some((matrix, matrix_file)) = matrix.zip(self.matrix_file()?) else { return Ok(Some(tensor)) };
        if format.is_none()
            && PATTERN_NAMES.iter().all(|name| file.has(name))
            && !is_same_file(&matrix_file.path, &file.path)
        {
            // An earlier run's output says how it is ordered.
            let [indptr, indices] = PATTERN_NAMES.map(|name| file.read(name)?.to_i32(name));
            let is_alike =
                has_lists(pattern, [bytemuck::cast_slice(&indptr?), bytemuck::cast_slice(&indices?)]);
            return if is_alike { Ok(Some(tensor)) } else { Err(differs()) };
        }
        // A gradient is in the order of the output that it belongs to.
        match matrix.stored.as_ref().filter(|_| name == VALUES) {
            Some(stored) if is_same_file(&file.path, &matrix_file.path) || is_data(stored, &tensor) => {
                reorder(name, stored, &tensor, pattern.nnz()).map(Some)
            }
            // They may follow the file's `data` or an output, and a guess would give wrong numbers.
            Some(stored) => {
                let (source, format) = (matrix.path.display(), &stored.format);
                let problem =
                    format!("their order is unclear, as {source} is {format} and is reordered to CSR");
                let advice =
                    "save the matrix's `.tocsr()`, or the values with their CSR `indptr` and `indices`";
                Err(Error::tensor(name, format!("{problem}; {advice}")))
            }
            None => Ok(Some(tensor)),
        }
    }
}

fn has_lists(pattern: &Pattern, [indptr, indices]: [&[u32]; 2]) -> bool {
    pattern.sparsity.by_row.starts == indptr && pattern.sparsity.by_row.indices == indices
}

/// Whether each row of `tensor` is a copy of the file's `data`.
fn is_data(stored: &StoredOrder, tensor: &HostTensor) -> bool {
    let rounded = || stored.data.iter().map(|&value| tensor.dtype().round(value));
    (0..tensor.rows()).all(|row| tensor.row(row).into_iter().eq(rounded()))
}

/// From the file's order to the pattern's, summing repeats.
fn reorder(name: &str, stored: &StoredOrder, tensor: &HostTensor, entries: usize) -> Result<HostTensor> {
    if tensor.cols() != stored.places.len() {
        let problem =
            format!("has the shape {:?}, but its file has {} entries", tensor.shape(), stored.places.len());
        return Err(Error::tensor(name, problem));
    }
    HostTensor::from_rows(tensor.dtype(), &with_cols(tensor.shape(), entries), |row, sums| {
        stored.places.iter().zip(tensor.row(row)).for_each(|(&place, value)| sums[place as usize] += value)
    })
}
