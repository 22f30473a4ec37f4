//! Two devices' real captures, through the ranking and into Parquet, where other engines add them up.

use crate::history::{watched_app, EAGER};
use crate::support::*;
use serde_json::{json, Value};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const HOSTILE: &str = "new'); DROP TABLE captures; --";

/// With the folder `in`, which has five captures, a copy of one, a summary of another, and a damaged file.
fn fleet() -> Scratch {
    let scratch = Scratch::new();
    ["in", "more"].iter().for_each(|name| std::fs::create_dir(scratch.path(name)).unwrap());
    for (build, stalls) in
        [("old", &["sleep", "compute"][..]), (HOSTILE, &["sleep", "sleep", "lock"])]
    {
        let daemon = Daemon::start(&format!(
            "fleet {{ build: {build:?} label: 'ring={:.3}' }} {EAGER}",
            build
        ));
        let client = daemon.client();
        let mut app = watched_app(&daemon);
        for kind in stalls {
            let lasted = app.stall(kind, 250);
            let id = client.report("jank", app.pid(), lasted, Instant::now());
            scratch.write(
                &format!("in/{build:.3}-{id}.data"),
                std::fs::read(daemon.capture_of(id).path).unwrap(),
            );
            scratch.write("more/0.summary", client.service.getSummary(id).unwrap());
            std::thread::sleep(Duration::from_millis(400));
        }
    }
    std::fs::copy(scratch.path("in/old-1.data"), scratch.path("more/copy.data")).unwrap();
    scratch.write("more/damaged.data", "rubbish");
    scratch
}

fn verb(scratch: &Scratch, words: &str) -> Command {
    let mut command = profiler();
    command.current_dir(scratch.path("")).args(words.split(' '));
    command
}

fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fleet").join(name)
}

fn query(readers: &Path, tables: &Path, sql: &Path, more: &[&str]) -> Vec<Value> {
    let mut python = Command::new(readers.join("bin/python"));
    python.arg(script("query.py")).arg("--json").arg(tables).arg(sql).args(more);
    python.env("PYSPARK_SUBMIT_ARGS", format!("--master {CLUSTER} pyspark-shell"));
    serde_json::from_value(python.ok().json()).unwrap()
}

const CLUSTER: &str = "local-cluster[2,1,1024]";
const SUMS: &str = "SELECT event, CAST(sum(samples) AS BIGINT) AS samples, CAST(sum(weight) AS BIGINT) AS weight, \
    CAST(sum(CASE WHEN in_stall THEN weight ELSE 0 END) AS BIGINT) AS in_stall FROM stacks GROUP BY event ORDER BY event";

#[track_caller]
fn assert_same(ours: &Value, theirs: &Value) {
    let is_near =
        ours.as_f64().zip(theirs.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * a.abs());
    assert!(is_near || ours == theirs, "{ours} is not {theirs}");
}

#[test]
fn causes_are_ranked_and_sliced_and_duckdbs_sums_are_ours() {
    let scratch = fleet();
    let groups = |words: &str| {
        verb(&scratch, &format!("explain --json {words}")).ok().json()["groups"].take()
    };
    let ranking = groups("in");
    let top = &ranking[0];
    assert_eq!(
        [&top["cause"], &top["captures"], &top["devices"]],
        [&json!("slept in retry_with_backoff"), &json!(3), &json!(2)]
    );
    let counts = |words: &str| {
        Vec::from_iter(
            groups(words).as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()),
        )
    };
    assert_eq!(counts("in --cause retry --by ring"), [2, 1]);
    assert_eq!(counts("in more/0.summary --build old"), [1, 1]);
    assert_eq!(counts("in --label ring=n* --limit 1"), [2]);
    assert!(counts("in --until 2001-01-01").is_empty());
    assert_eq!(verb(&scratch, "info --json in").ok().json().as_array().map(Vec::len), Some(5));

    verb(&scratch, "export --format parquet in/old-1.data -o tables").ok();
    let said = verb(&scratch, "export --format parquet more in -o tables").output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(
        said.contains("added 4 captures to tables; 3 were there already, and 1 were skipped"),
        "{said}"
    );

    let readers = std::env::var_os("PROFILERD_READERS").map(PathBuf::from);
    skip_unless!(readers.is_some(), "PROFILERD_READERS, from tools/readers, for its second half");
    let ask = |sql: &Path, more: &[&str]| {
        query(readers.as_ref().unwrap(), &scratch.path("tables"), sql, more)
    };
    let sums = ask(&scratch.write("sums.sql", SUMS), &[]);
    assert!(sums.len() >= 2);
    for sum in sums.iter().filter(|sum| sum["event"] != "wakeup") {
        let report = |more: &str| {
            verb(&scratch, &format!("report in --json -e {}{more}", sum["event"].as_str().unwrap()))
                .ok()
                .json()
        };
        assert_eq!(
            [&sum["samples"], &sum["weight"]],
            ["samples", "weight"].map(|key| report("")[key].take()).each_ref()
        );
        assert_eq!(sum["in_stall"], report(" --during-stall")["weight"]);
    }
    let causes = ask(&script("sql/top_causes.sql"), &[]);
    assert_eq!(causes.len(), ranking.as_array().unwrap().len());
    for (theirs, ours) in causes.iter().zip(ranking.as_array().unwrap()) {
        ["cause", "captures", "devices", "total_ms", "median_ms", "p95_ms"]
            .iter()
            .for_each(|&key| assert_same(&ours[key], &theirs[key]));
    }
    let new = ask(&script("sql/new_in_build.sql"), &[HOSTILE]);
    assert_eq!(Vec::from_iter(new.iter().map(|it| &it["captures"])), [1], "{new:?}");
    assert!(!ask(&script("sql/hottest_functions.sql"), &[]).is_empty());
    let trend = ask(&script("sql/function_trend.sql"), &["decode_bitmap"]);
    let builds = trend.iter().filter(|row| row["with_function"] == 1).map(|row| &row["build"]);
    assert_eq!(Vec::from_iter(builds), ["old"], "{trend:?}");
    let rings = ask(
        &scratch
            .write("rings.sql", "SELECT count(*) AS n FROM captures WHERE labels['ring'] = 'old'"),
        &[],
    );
    assert_eq!(rings[0]["n"], 2);
}

#[test]
#[ignore = "tools/test spark runs it"]
fn spark_makes_the_same_tables_and_gives_duckdbs_answers() {
    let scratch = fleet();
    let readers = PathBuf::from(std::env::var_os("PROFILERD_READERS").unwrap());
    verb(&scratch, "export --format parquet in -o ours").ok();
    std::fs::rename(scratch.path("more"), scratch.path("in/more")).unwrap();
    // The job adds to what is there, and a second run adds nothing.
    verb(&scratch, "export --format parquet in/old-2.data -o theirs").ok();
    for _ in 0..2 {
        let mut job = Command::new(readers.join("bin/python"));
        job.arg(script("spark_export.py")).args([scratch.path("in"), scratch.path("theirs")]);
        job.args(["--profiler", env!("CARGO_BIN_EXE_profiler")])
            .env("PYSPARK_PYTHON", readers.join("bin/python"));
        job.env(
            "PYSPARK_SUBMIT_ARGS",
            format!("--master {CLUSTER} --conf spark.sql.files.maxPartitionBytes=1m pyspark-shell"),
        );
        assert!(job.ok().out.contains("1 files could not be read"));
    }
    let unread = std::fs::read_dir(scratch.path("theirs/unread")).unwrap();
    let unread: Vec<u8> =
        unread.flat_map(|part| std::fs::read(part.unwrap().path()).unwrap()).collect();
    assert!(String::from_utf8_lossy(&unread)
        .contains("damaged.data\",\"error\":\"it is not a perf.data"));

    let sums = scratch.write("sums.sql", SUMS);
    let files = [
        (sums, None),
        (script("sql/top_causes.sql"), None),
        (script("sql/new_in_build.sql"), Some(HOSTILE)),
        (script("sql/hottest_functions.sql"), None),
        (script("sql/function_trend.sql"), Some("decode_bitmap")),
    ];
    for (sql, parameter) in files {
        let duckdbs = query(&readers, &scratch.path("ours"), &sql, parameter.as_slice());
        for engine in [&[][..], &["--spark"]] {
            let others = query(
                &readers,
                &scratch.path("theirs"),
                &sql,
                &[parameter.as_slice(), engine].concat(),
            );
            assert!(!duckdbs.is_empty() && duckdbs.len() == others.len(), "{sql:?}");
            for (ours, theirs) in duckdbs.iter().zip(&others) {
                println!("{sql:?} {engine:?}: {ours} and {theirs}");
                let fields = ours.as_object().unwrap().iter().filter(|(key, _)| *key != "longest");
                fields.for_each(|(key, value)| assert_same(value, &theirs[key]));
            }
        }
    }
}
