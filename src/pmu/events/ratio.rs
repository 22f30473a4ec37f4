//! The ratios that are worth showing, and the events that each is made of.

use super::generic::CACHE_OPERATIONS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ratio {
    InstructionsPerCycle,
    MissPercent,
    StallPercent,
}

impl Ratio {
    pub fn of(self, numerator: f64, denominator: f64) -> f64 {
        numerator / denominator * if self == Self::InstructionsPerCycle { 1.0 } else { 100.0 }
    }
}

/// The ratio that the event is the numerator of, and the place of its denominator among `names`.
pub fn find<'a>(name: &str, mut names: impl Iterator<Item = &'a str>) -> Option<(Ratio, usize)> {
    let (base, mode) = name.split_at(name.find(':').unwrap_or(name.len()));
    let (ratio, denominator) = denominator(base)?;
    let is_it = |other: &str| {
        other.strip_suffix(mode).is_some_and(|it| {
            it == denominator || (it, &*denominator) == ("cpu_cycles", "cpu-cycles")
        })
    };
    Some((ratio, names.position(is_it)?))
}

fn denominator(name: &str) -> Option<(Ratio, String)> {
    let of_cache =
        |(one, many)| Some(format!("{}{many}", name.strip_suffix("-misses")?.strip_suffix(one)?));
    let accesses = match name {
        "instructions" | "inst_retired" => {
            return Some((Ratio::InstructionsPerCycle, "cpu-cycles".into()))
        }
        "stalled-cycles-frontend"
        | "stalled-cycles-backend"
        | "stall_frontend"
        | "stall_backend"
        | "stall" => return Some((Ratio::StallPercent, "cpu-cycles".into())),
        "cache-misses" => "cache-references".into(),
        "branch-misses" => "branch-instructions".into(),
        "br_mis_pred" => "br_pred".into(),
        "br_mis_pred_retired" => "br_retired".into(),
        "ll_cache_miss" | "ll_cache_miss_rd" => name.replace("_miss", ""),
        _ => name
            .strip_suffix("_refill")
            .map(String::from)
            .or_else(|| CACHE_OPERATIONS.into_iter().find_map(of_cache))?,
    };
    Some((Ratio::MissPercent, accesses))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_pairs_only_events_of_the_same_mode() {
        let names = ["cpu-cycles:u", "cpu-cycles", "LLC-loads", "l2d_cache"];
        let find = |name| find(name, names.into_iter());
        assert_eq!(find("instructions"), Some((Ratio::InstructionsPerCycle, 1)));
        assert_eq!(find("stall_backend:u"), Some((Ratio::StallPercent, 0)));
        assert_eq!(find("LLC-load-misses"), Some((Ratio::MissPercent, 2)));
        assert_eq!(find("l2d_cache_refill"), Some((Ratio::MissPercent, 3)));
        assert_eq!([find("instructions:k"), find("LLC-store-misses")], [None, None]);
    }
}
