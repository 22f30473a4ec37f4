//! The profiling daemon.

fn main() -> std::process::ExitCode {
    profilerd::daemon_main()
}
