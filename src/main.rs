fn main() -> std::process::ExitCode {
    wgsparse::cli::main(std::env::args_os().skip(1).collect()).into()
}
