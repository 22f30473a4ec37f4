//! The flags of `start`, `record` and `stat`. They follow simpleperf's where it has one.

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").args(["pid", "name", "all"])))]
#[command(allow_negative_numbers = true)]
pub struct SessionOptions {
    /// Profile these processes, with the children that they have and those that they start
    #[arg(short, long, value_name = "PID,…", value_parser = positive, value_delimiter = ',')]
    pub(in crate::commands) pid: Vec<i32>,
    /// The same for every process with this name, and a package's :service processes
    #[arg(long, alias = "app", value_name = "PROCESS")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub name: Option<String>,
    /// With --name, the Android user whose process it is [default: the one nearest the front]
    #[arg(long, value_name = "ID", requires = "name")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    pub user: Option<i32>,
    /// Leave out the children that the target already has
    #[arg(long)]
    pub(in crate::commands) skip_existing_children: bool,
    /// Profile the whole system
    #[arg(short, long)]
    pub(in crate::commands) all: bool,
    /// How long to run [default: 10, or until a command exits]
    #[arg(long, value_name = "SECONDS", value_parser = millis)]
    pub(in crate::commands) duration: Option<i64>,
    /// Events, such as cycles:u,{instructions,cs},r1b. `events` lists them [default: cycles or else
    /// cpu-clock to sample, and a usual set to count]
    #[arg(short, long, value_name = "LIST")]
    pub(in crate::commands) event: Vec<String>,
    /// Events that must be on the counters together, as braces in -e say
    #[arg(long, value_name = "LIST")]
    pub(in crate::commands) group: Vec<String>,
    /// Borrow the counters that the kernel holds: never, auto or always [default: auto]
    #[arg(long, value_name = "WHEN")]
    pub(in crate::commands) borrow_counters: Option<String>,
    /// The same as --borrow-counters always
    #[arg(long, conflicts_with = "borrow_counters")]
    pub(in crate::commands) use_devfreq_counters: bool,
    /// Stop if the daemon needs more than this share of one core
    #[arg(long, value_name = "PERCENT", value_parser = positive)]
    pub(in crate::commands) cpu_limit: Option<i32>,
    /// Start even while the usual number of sessions is running
    #[arg(long)]
    pub(in crate::commands) urgent: bool,
    /// Free text to keep with the capture
    #[arg(long, value_name = "TEXT")]
    pub(in crate::commands) tag: Option<String>,
}

#[derive(clap::Args)]
pub struct CallOptions {
    /// Count the calls of these native functions exactly. Each call traps into the kernel
    #[arg(long, value_name = "FUNCTION,…", value_delimiter = ',')]
    pub(in crate::commands) calls: Vec<String>,
    /// Look for them in this program or library; may be repeated [default: the target's]
    #[arg(long, value_name = "FILE", requires = "calls")]
    pub(in crate::commands) calls_in: Vec<String>,
    /// Stop if they are called more often than this
    #[arg(long, value_name = "PER_SECOND", requires = "calls", value_parser = positive)]
    pub(in crate::commands) calls_limit: Option<i32>,
}

#[derive(clap::Args)]
pub struct RecordOptions {
    #[command(flatten)]
    pub session: SessionOptions,
    /// With --name, wait for the next such process, and record it from its first instruction
    #[arg(long, requires = "name")]
    pub(in crate::commands) wait: bool,
    /// How long to wait [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = millis, requires = "name")]
    pub(in crate::commands) wait_timeout: Option<i64>,
    #[command(flatten)]
    pub(in crate::commands) counted: CallOptions,
    /// Samples a second, for each running thread [default: 997]
    #[arg(short, long, value_name = "HZ", value_parser = positive)]
    pub(in crate::commands) frequency: Option<i32>,
    /// Take a sample every this many events, or nanoseconds of a timer
    #[arg(short = 'c', long, alias = "count", value_name = "EVENTS", conflicts_with = "frequency")]
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    pub(in crate::commands) period: Option<i64>,
    /// The same as --call-graph dwarf, which is the default
    #[arg(short = 'g')]
    pub(in crate::commands) dwarf: bool,
    /// dwarf, fp or none. dwarf,BYTES copies less than 65528 bytes of stack
    #[arg(long, value_name = "MODE", value_parser = call_graph)]
    pub(in crate::commands) call_graph: Option<(String, i32)>,
    /// Also record where threads wait, asleep or for a CPU
    #[arg(long, alias = "trace-offcpu")]
    pub(in crate::commands) off_cpu: bool,
    /// A label to slice a fleet's captures by; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(in crate::commands) label: Vec<String>,
    /// Stop when the capture reaches this size, in bytes or with K, M or G
    #[arg(long, value_name = "SIZE", value_parser = kilobytes)]
    pub(in crate::commands) size_limit: Option<i64>,
    /// The most memory that the session may take, kernel rings included
    #[arg(long, value_name = "MB", value_parser = positive)]
    pub(in crate::commands) memory_limit: Option<i32>,
}

/// The service would take zero as asking for the default.
pub fn positive(text: &str) -> Result<i32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| number > 0)
        .ok_or(format!("give a whole number from 1 to {}", i32::MAX))
}

fn millis(seconds: &str) -> Result<i64, &'static str> {
    let seconds = seconds.trim().trim_end_matches(['s', 'S']).parse::<f64>().ok();
    let millis = seconds.map(|seconds| (seconds * 1000.0).round() as i64);
    millis.filter(|&millis| millis > 0).ok_or("give a number of seconds from 0.001 up")
}

fn kilobytes(size: &str) -> Result<i64, &'static str> {
    let size = size.trim().to_ascii_uppercase();
    let size = size.trim_end_matches('B');
    let scaled = [('K', 1.0), ('M', 1024.0), ('G', 1024.0 * 1024.0)];
    let scaled =
        scaled.into_iter().find_map(|(unit, factor)| Some((size.strip_suffix(unit)?, factor)));
    let (number, factor) = scaled.unwrap_or((size, 1.0 / 1024.0));
    let kilobytes = number.trim().parse::<f64>().ok().map(|number| (number * factor) as i64);
    kilobytes.filter(|&kilobytes| kilobytes > 0).ok_or("give a size such as 512K or 20M")
}

fn call_graph(text: &str) -> Result<(String, i32), String> {
    match text.split_once(',') {
        Some((mode, bytes)) => Ok((mode.into(), positive(bytes)?)),
        None => Ok((text.into(), 0)),
    }
}
