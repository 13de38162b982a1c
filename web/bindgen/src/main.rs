//! Writes a wasm module's JavaScript bindings: `wgsparse-bindgen MODULE.wasm DIR`.
//!
//! The generator must be the very version that the module was built with. As a member of the workspace it is.

use std::error::Error;
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, directory] = &arguments[..] else {
        return Err("usage: wgsparse-bindgen MODULE.wasm DIR".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name("wgsparse").web(true)?.omit_default_module_path(false);
    Ok(bindgen.typescript(true).remove_name_section(true).generate(directory)?)
}
