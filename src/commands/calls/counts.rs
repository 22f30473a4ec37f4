//! Counts as a table, CSV or JSON. Programs read the last two, so columns and keys are only added.

use crate::model::printable;
use crate::platform::binder::{CallCount, CountReport, CountRow};
use crate::pmu::events::ratio;
use crate::pmu::Ratio;
use serde_json::{json, Value};
use std::io::{self, Write};

const CSV_HEADER: &str =
    "interval_end_ms,cpu,pid,tid,thread,event,count,raw_count,running_percent,ratio,ratio_value";
/// Under `cmd` this is the daemon's memory, and a session can give millions of rows.
const MAX_HELD_BYTES: usize = 256 << 10;

pub enum CountFormat {
    Table,
    Csv { has_header: bool },
    Json(JsonReport),
}

/// One object. Its rows come first, so that a long run of them can be written as it comes.
#[derive(Default)]
pub struct JsonReport {
    /// A short report is written whole, so that a command's own output cannot land inside it.
    held: String,
    has_rows: bool,
    totals: Value,
}

/// One event of one row.
struct CountCell<'a> {
    event: &'a str,
    /// None if it was not counted.
    count: Option<i64>,
    raw: Option<i64>,
    running_percent: f64,
    ratio: Option<(Ratio, f64)>,
}

fn cells<'a>(events: &'a [String], row: &'a CountRow) -> impl Iterator<Item = CountCell<'a>> {
    let count = |at: usize| row.counts.get(at).copied().filter(|&count| count >= 0);
    events.iter().enumerate().map(move |(at, event)| {
        let ratio =
            ratio::find(event, events.iter().map(String::as_str)).and_then(|(ratio, other)| {
                Some((
                    ratio,
                    ratio.of(count(at)? as f64, count(other).filter(|&count| count > 0)? as f64),
                ))
            });
        let time = |times: &[i64]| times.get(at).map_or(0.0, |&time| time as f64);
        let share = time(&row.runningNanos) / time(&row.enabledNanos).max(1.0);
        let raw = count(at).and(row.rawCounts.get(at).copied());
        CountCell {
            event,
            count: count(at),
            raw,
            running_percent: (share.min(1.0) * 1e4).round() / 100.0,
            ratio,
        }
    })
}

fn ratio_key(ratio: Ratio) -> &'static str {
    match ratio {
        Ratio::InstructionsPerCycle => "instructions_per_cycle",
        Ratio::MissPercent => "miss_percent",
        Ratio::StallPercent => "stall_percent",
    }
}

/// The interval's end, the CPU, the pid and the tid, each where the row has one.
fn place(row: &CountRow) -> [Option<i64>; 4] {
    let thread = |id: i32| (row.tid != 0).then_some(id.into());
    let from_zero = |number: i64| (number >= 0).then_some(number);
    [from_zero(row.intervalEndMillis), from_zero(row.cpu.into()), thread(row.pid), thread(row.tid)]
}

impl CountFormat {
    pub fn add(&mut self, out: &mut dyn Write, report: &CountReport) -> io::Result<()> {
        let events = &report.events;
        let mut rows = report.rows.iter();
        match self {
            Self::Table => {
                rows.try_for_each(|row| table(out, events, row))?;
                call_table(out, &report.calls)
            }
            Self::Csv { has_header } => {
                if !std::mem::replace(has_header, true) {
                    writeln!(out, "{CSV_HEADER}")?;
                }
                rows.try_for_each(|row| csv(out, events, row))?;
                report.calls.iter().try_for_each(|CallCount { symbol, count, .. }| {
                    writeln!(
                        out,
                        ",,,,,{},{count},{count},100.00,,",
                        csv_text(&format!("calls:{symbol}"))
                    )
                })
            }
            Self::Json(json) => json.add(out, report),
        }
    }
}

impl JsonReport {
    fn add(&mut self, out: &mut dyn Write, report: &CountReport) -> io::Result<()> {
        for row in &report.rows {
            let mut json = json_row(&report.events, row);
            if place(row) == [None; 4] {
                self.totals = json["events"].take();
            } else {
                self.held += if self.has_rows { "," } else { "{\n  \"rows\": [" };
                self.held += &format!("\n{json:#}").replace('\n', "\n    ");
                self.has_rows = true;
            }
        }
        let has_ended = !report.stopReason.is_empty();
        if has_ended {
            self.held += if self.has_rows { "\n  ]," } else { "{\n  \"rows\": []," };
            let rest = format!("{:#}\n", json_ending(report, &self.totals));
            self.held += rest.trim_start_matches('{');
        }
        match has_ended || self.held.len() > MAX_HELD_BYTES {
            true => out.write_all(std::mem::take(&mut self.held).as_bytes()),
            false => Ok(()),
        }
    }
}

fn with_commas(number: i64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    groups.map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

fn table(out: &mut dyn Write, events: &[String], row: &CountRow) -> io::Result<()> {
    let [end, cpu, _, tid] = place(row);
    let heading = [
        Some(end.map_or("Total".into(), |end| format!("Until {:.3} s", end as f64 / 1000.0))),
        tid.map(|tid| format!("thread {} ({tid})", printable(&row.threadName))),
        cpu.map(|cpu| format!("CPU {cpu}")),
    ];
    writeln!(out, "{}:", heading.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
    for cell in cells(events, row) {
        let remark = match (cell.ratio, cell.count) {
            (Some((Ratio::InstructionsPerCycle, value)), _) => {
                format!("{value:.2} instructions per cycle")
            }
            (Some((Ratio::MissPercent, value)), _) => format!("{value:.2}% miss rate"),
            (Some((Ratio::StallPercent, value)), _) => format!("{value:.2}% of cycles"),
            (None, Some(nanos)) if cell.event.contains("-clock") => {
                format!("{:.2} ms", nanos as f64 / 1e6)
            }
            _ => String::new(),
        };
        let share = match cell.count {
            Some(_) if cell.running_percent < 100.0 => {
                format!("(ran {:.2}%, scaled)", cell.running_percent)
            }
            _ => String::new(),
        };
        let count = cell.count.map_or("not counted".into(), with_commas);
        let line = format!("{count:>18}  {:<26} {remark:<28} {share}", printable(cell.event));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn call_table(out: &mut dyn Write, calls: &[CallCount]) -> io::Result<()> {
    calls.first().iter().try_for_each(|_| writeln!(out, "Calls:"))?;
    calls.iter().try_for_each(|CallCount { symbol, image, count }| {
        writeln!(out, "{:>18}  {:<26} {}", with_commas(*count), printable(symbol), printable(image))
    })
}

/// A spreadsheet would run a name that starts like a formula.
fn csv_text(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    let text = format!("{guard}{}", printable(text));
    if text.contains([',', '"']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}

fn csv(out: &mut dyn Write, events: &[String], row: &CountRow) -> io::Result<()> {
    let or_blank = |number: Option<i64>| number.map_or(String::new(), |number| number.to_string());
    let place = place(row).map(or_blank).join(",");
    let thread = csv_text(&row.threadName);
    cells(events, row).try_for_each(|cell| {
        let count = cell.count.map_or("not counted".into(), |count| count.to_string());
        let ratio = cell
            .ratio
            .map_or(",".into(), |(ratio, value)| format!("{},{value:.4}", ratio_key(ratio)));
        let event = csv_text(cell.event);
        let raw = or_blank(cell.raw);
        let share = cell.running_percent;
        writeln!(out, "{place},{thread},{event},{count},{raw},{share:.2},{ratio}")
    })
}

fn json_row(events: &[String], row: &CountRow) -> Value {
    let event = |cell: CountCell| {
        let mut event = json!({
            "name": cell.event,
            "count": cell.count,
            "raw_count": cell.raw,
            "running_percent": cell.running_percent,
        });
        cell.ratio.into_iter().for_each(|(ratio, value)| event[ratio_key(ratio)] = value.into());
        event
    };
    let [end, cpu, pid, tid] = place(row);
    let events: Value = cells(events, row).map(event).collect();
    json!({
        "interval_end_ms": end,
        "cpu": cpu,
        "pid": pid,
        "tid": tid,
        "thread": tid.map(|_| &row.threadName),
        "events": events,
    })
}

fn json_ending(report: &CountReport, totals: &Value) -> Value {
    let calls =
        |it: &CallCount| json!({ "symbol": it.symbol, "image": it.image, "count": it.count });
    json!({
        "events": totals,
        "calls": report.calls.iter().map(calls).collect::<Value>(),
        "lost_calls": report.lostCalls,
        "duration_ms": report.durationMillis,
        "stop_reason": report.stopReason,
        "plan": report.plan,
        "plan_reason": report.planReason,
        "lenders": report.lenders,
        "gaps": report.gaps,
        "notes": report.notes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(mut format: CountFormat) -> String {
        let row = CountRow {
            intervalEndMillis: -1,
            cpu: -1,
            tid: 7,
            pid: 6,
            threadName: "=a,\"b\"\n".into(),
            counts: vec![4000, 6000, -1],
            rawCounts: vec![1000, 6000, 0],
            enabledNanos: vec![100; 3],
            runningNanos: vec![25, 100, 0],
        };
        let events = ["cpu-cycles", "instructions", "branch-misses"].map(String::from).into();
        let report = CountReport {
            events,
            rows: vec![row],
            stopReason: "duration".into(),
            ..Default::default()
        };
        let mut out = Vec::new();
        format.add(&mut out, &report).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn every_format_shows_shares_ratios_and_what_was_not_counted() {
        let table = shown(CountFormat::Table);
        for part in [
            "4,000  cpu-cycles",
            "(ran 25.00%, scaled)",
            "1.50 instructions per cycle",
            "not counted  branch-misses",
        ] {
            assert!(table.contains(part), "{table}");
        }
        let thread = r#",,6,7,"'=a,""b""\n""#;
        let lines = [
            "cpu-cycles,4000,1000,25.00,,",
            "instructions,6000,6000,100.00,instructions_per_cycle,1.5000",
            "branch-misses,not counted,,0.00,,",
        ];
        assert_eq!(
            shown(CountFormat::Csv { has_header: true }),
            lines.map(|line| format!("{thread},{line}\n")).concat()
        );
        let json: Value =
            serde_json::from_str(&shown(CountFormat::Json(JsonReport::default()))).unwrap();
        let events = &json["rows"][0]["events"];
        assert_eq!(events[1]["instructions_per_cycle"], 1.5);
        assert_eq!(
            events[2],
            json!({
                "name": "branch-misses",
                "count": null,
                "raw_count": null,
                "running_percent": 0.0,
            })
        );
    }

    #[test]
    fn json_of_any_length_is_one_object_and_is_not_held_in_memory() {
        let page = |end, count, reason: &str| CountReport {
            events: vec!["cs".into()],
            rows: vec![CountRow {
                intervalEndMillis: end,
                cpu: -1,
                counts: vec![count],
                ..Default::default()
            }],
            stopReason: reason.into(),
            ..Default::default()
        };
        for intervals in [0, 1, 5000] {
            let mut report = JsonReport::default();
            let mut out = Vec::new();
            for end in 0..intervals {
                report.add(&mut out, &page(end, 1, "")).unwrap();
                assert!(report.held.len() <= MAX_HELD_BYTES);
            }
            assert_eq!(out.is_empty(), intervals <= 1);
            report.add(&mut out, &page(-1, intervals, "duration")).unwrap();
            let json: Value = serde_json::from_slice(&out).unwrap();
            let rows = json["rows"].as_array().unwrap();
            let ends = rows.iter().map(|row| row["interval_end_ms"].as_i64().unwrap());
            assert!(ends.eq(0..intervals));
            assert_eq!(json["events"][0]["count"], intervals);
            assert_eq!(json["stop_reason"], "duration");
        }
    }
}
