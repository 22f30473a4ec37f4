//! Events and counts as the AIDL's parcelables.

use crate::model::proto::manifest as proto;
use crate::model::{ErrorKind, Result, MILLISECOND};
use crate::platform::binder::{
    CallCount, CountConfig, CountReport, CountRow, CounterCluster, EventInfo, EventList,
};
use crate::pmu::{Count, EventCatalog, Overview};
use crate::service::parcels::signed;
use crate::session::{Breakdown, Page, Row};

const NOT_COUNTED: i64 = -1;
const MIN_INTERVAL_MILLIS: i32 = 10;
/// So that the list fits in one transaction.
const MAX_TRACEPOINTS: usize = 4096;

pub fn breakdown(config: &CountConfig) -> Result<Breakdown> {
    let interval = match config.intervalMillis {
        0 => None,
        millis @ MIN_INTERVAL_MILLIS.. => Some(u64::from(millis.unsigned_abs()) * MILLISECOND),
        millis => {
            return Err(ErrorKind::InvalidArgument.because(format!(
                "an interval of {millis} ms is too short; ask for at least {MIN_INTERVAL_MILLIS}"
            )))
        }
    };
    Ok(Breakdown { per_thread: config.perThread, per_core: config.perCore, interval })
}

fn row(row: &Row) -> CountRow {
    let column =
        |pick: fn(&Count) -> u64| row.counts.iter().map(|(count, _)| signed(pick(count))).collect();
    CountRow {
        intervalEndMillis: row.interval_end.map_or(-1, |end| signed(end / MILLISECOND)),
        cpu: row.site.cpu.map_or(-1, |cpu| cpu as i32),
        tid: row.site.tid.unwrap_or(0) as i32,
        pid: row.pid as i32,
        threadName: String::from_utf8_lossy(&row.name).into(),
        counts: row
            .counts
            .iter()
            .map(|(_, estimate)| estimate.map_or(NOT_COUNTED, signed))
            .collect(),
        rawCounts: column(|count| count.raw),
        enabledNanos: column(|count| count.enabled),
        runningNanos: column(|count| count.running),
    }
}

pub fn report(Page { manifest, events, first_row, rows, is_last }: Page) -> CountReport {
    let report = CountReport {
        events,
        rows: rows.iter().map(row).collect(),
        firstRow: signed(first_row),
        durationMillis: signed(manifest.duration_ns() / MILLISECOND),
        plan: manifest.counters.plan().into(),
        planReason: manifest.counters.reason().into(),
        ..Default::default()
    };
    if !is_last {
        return report;
    }
    let calls = |it: &proto::CallCount| CallCount {
        symbol: it.symbol().into(),
        image: it.image().into(),
        count: signed(it.count()),
    };
    CountReport {
        stopReason: manifest.stop_reason().into(),
        lenders: manifest.counters.loan.nodes.clone(),
        gaps: manifest.counts.gaps() as i32,
        calls: manifest.calls.iter().map(calls).collect(),
        lostCalls: signed(manifest.lost_calls()),
        notes: manifest.notes,
        ..report
    }
}

pub fn events(Overview { census, in_use, lenders, on_loan }: Overview) -> EventList {
    let catalog = EventCatalog::of_device();
    let mut clusters: Vec<CounterCluster> = Vec::new();
    for (cpu, stock) in census {
        let used =
            in_use.iter().filter(|event| event.attr_on(cpu).is_some()).count().min(stock.free);
        let own = CounterCluster {
            pmu: catalog.unit_of(cpu).unwrap_or_default().into(),
            cpus: vec![cpu as i32],
            total: stock.total as i32,
            held: (stock.total - stock.free) as i32,
            inUse: used as i32,
            available: (stock.free - used) as i32,
        };
        let key = |it: &CounterCluster| (it.pmu.clone(), it.total, it.held, it.inUse);
        match clusters.iter_mut().find(|cluster| key(cluster) == key(&own)) {
            Some(cluster) => cluster.cpus.extend(own.cpus),
            None => clusters.push(own),
        }
    }
    let events = catalog.supported().into_iter();
    EventList {
        events: events
            .map(|it| EventInfo {
                name: it.name,
                kind: it.kind.into(),
                description: it.description,
            })
            .collect(),
        tracepoints: catalog.tracepoints().into_iter().take(MAX_TRACEPOINTS).collect(),
        clusters,
        lenders,
        onLoan: on_loan,
    }
}
