//! The WGSL templates, embedded so that an installed program needs no files.

use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR");

/// The text of the template at a path such as `dense/product.wgsl`.
pub fn template(path: &str) -> Option<&'static str> {
    FILES.get_file(path)?.contents_utf8()
}

/// The path of every template.
pub fn paths() -> Vec<&'static str> {
    fn under(folder: &'static Dir) -> Vec<&'static str> {
        let own = folder.files().filter_map(|file| file.path().to_str());
        own.chain(folder.dirs().flat_map(under)).collect()
    }
    FILES.dirs().flat_map(under).collect()
}
