fn main() -> std::process::ExitCode {
    geminga::main()
}
