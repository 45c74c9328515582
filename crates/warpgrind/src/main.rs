fn main() -> std::process::ExitCode {
    warpgrind::main()
}
