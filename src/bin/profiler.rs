//! Records and analyses CPU profiles.

fn main() -> std::process::ExitCode {
    profilerd::profiler_main()
}
