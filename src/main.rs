fn main() -> std::process::ExitCode {
    ringmq::cli::run(std::env::args_os())
}
