//! The shaders' own text.

use std::collections::BTreeMap;

#[test]
fn three_quarters_of_each_operators_lines_are_plain_wgsl() {
    let mut folders = BTreeMap::<&str, Vec<&str>>::new();
    for path in wgsparse_shaders::paths().into_iter().filter(|path| !path.starts_with("lib/")) {
        let lines =
            wgsparse_shaders::template(path).unwrap().lines().map(str::trim).filter(|line| !line.is_empty());
        folders.entry(path.split_once('/').unwrap().0).or_default().extend(lines);
    }
    assert!(folders.contains_key("attention"));
    for (folder, lines) in folders {
        let is_template = |line: &&&str| line.starts_with('#') || line.contains("{{") || line.contains("{%");
        let templated = lines.iter().filter(is_template).count();
        assert!(4 * templated <= lines.len(), "{folder}: {templated} of {} lines are template", lines.len());
    }
}

#[test]
fn the_manual_shows_the_dense_kernel_as_it_is() {
    let kernel = wgsparse_shaders::template("dense/product.wgsl").unwrap();
    assert!(include_str!("../../../docs/contributing/shader-library.md").contains(kernel));
}
