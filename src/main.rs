fn main() -> std::process::ExitCode {
    wgsparse::cli::main()
}
