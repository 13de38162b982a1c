//! Maps a file of tensors, so that uploads read straight from the page cache.

pub(crate) fn map_file(file: &std::fs::File) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: a map is sound while nothing changes the file. This crate replaces files only by
    // renaming; like every reader of mapped weights, it trusts other programs not to rewrite one.
    unsafe { memmap2::Mmap::map(file) }
}
