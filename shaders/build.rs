fn main() {
    // The shaders are embedded by a macro, which cargo cannot see through.
    println!("cargo::rerun-if-changed=.");
}
