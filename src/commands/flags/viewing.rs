//! The flags of the verbs that show what a device is doing, or can do.

use super::session::{positive, CallOptions, SessionOptions};

#[derive(clap::Args)]
pub struct StatOptions {
    #[command(flatten)]
    pub session: SessionOptions,
    #[command(flatten)]
    pub(in crate::commands) counted: CallOptions,
    /// Also give each thread's counts
    #[arg(long)]
    pub(in crate::commands) per_thread: bool,
    /// Also give each CPU's counts
    #[arg(long)]
    pub(in crate::commands) per_core: bool,
    /// Also give the counts of each interval of this many milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = positive)]
    pub(in crate::commands) interval: Option<i32>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub(in crate::commands) csv: bool,
    /// Print JSON
    #[arg(long)]
    pub(in crate::commands) json: bool,
}

#[derive(clap::Args)]
#[command(mut_arg("duration", |it| {
    it.help("How long to run [default: the longest that a session may]")
}))]
pub struct TopOptions {
    #[command(flatten)]
    pub(in crate::commands) session: SessionOptions,
    /// Samples a second, for each running thread [default: 997]
    #[arg(short, long, value_name = "HZ", value_parser = positive)]
    pub(in crate::commands) frequency: Option<i32>,
    /// Unwind stacks, and rank each function with those that it calls
    #[arg(short = 'g')]
    pub(in crate::commands) with_callees: bool,
    /// Milliseconds for each frame [default: 1000]
    #[arg(short = 'I', long, value_name = "MS", value_parser = positive)]
    pub(in crate::commands) interval: Option<i32>,
    /// End after this many frames
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = positive)]
    pub(in crate::commands) frames: Option<i32>,
    /// Functions in each frame, up to 200 [default: 20, or what fits the terminal]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=200))]
    pub rows: Option<u8>,
    /// Print each frame as one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct EventsOptions {
    /// List only the events whose name or kind has this in it, such as tlb or tracepoint
    pub(in crate::commands) filter: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub(in crate::commands) json: bool,
}

#[derive(clap::Args)]
pub struct DoctorOptions {
    /// Print JSON
    #[arg(long)]
    pub(in crate::commands) json: bool,
}
