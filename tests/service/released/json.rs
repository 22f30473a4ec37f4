//! JSON may gain keys. It may not lose one, or change what one holds.

use serde_json::{json, Value};
use std::mem::discriminant;

#[derive(Clone, Copy, PartialEq)]
pub enum Compare {
    Values,
    /// For answers that differ from run to run. Null stands for a value of any type.
    Types,
}

/// The place of the first difference.
fn difference(then: &Value, now: &Value, how: Compare) -> Option<String> {
    let within = |place: String, then, now: Option<&Value>| match now {
        Some(now) => difference(then, now, how).map(|rest| place + &rest),
        None => Some(format!("{place} is gone")),
    };
    let agrees = match (then, now, how) {
        (Value::Object(then), Value::Object(now), _) => {
            return then.iter().find_map(|(key, it)| within(format!(".{key}"), it, now.get(key)));
        }
        (Value::Array(then), Value::Array(now), Compare::Types) => {
            // A list of plain values has no keys to lose, so it may be empty.
            let then = then.first().filter(|it| it.is_object() || !now.is_empty())?;
            return within("[0]".into(), then, now.first());
        }
        (Value::Array(then), Value::Array(now), _) if then.len() == now.len() => {
            let mut pairs = then.iter().zip(now).enumerate();
            return pairs.find_map(|(at, (then, now))| within(format!("[{at}]"), then, Some(now)));
        }
        (.., Compare::Types) => {
            then.is_null() || now.is_null() || discriminant(then) == discriminant(now)
        }
        // A share may be worked out in another order.
        (Value::Number(a), Value::Number(b), _) if a.is_f64() && b.is_f64() => {
            (a.as_f64()? - b.as_f64()?).abs() < 1e-6
        }
        _ => then == now,
    };
    (!agrees).then(|| format!(" was {then}, and is {now}"))
}

#[track_caller]
pub fn assert_kept(name: &str, released: &str, now: &Value, how: Compare) {
    if let Some(place) = difference(&serde_json::from_str(released).unwrap(), now, how) {
        panic!("{name}: {place}");
    }
}

#[test]
fn only_a_new_key_passes_for_the_same_answer() {
    let then = json!({ "rows": [{ "share": 0.5 }] });
    for (now, same_values, same_types) in [
        (json!({ "rows": [{ "share": 0.5, "new": 1 }] }), true, true),
        (json!({ "rows": [{ "share": 0.6 }] }), false, true),
        (json!({ "rows": [{ "share": 0.5 }, { "share": 0.5 }] }), false, true),
        (json!({ "rows": [{ "share": "0.5" }] }), false, false),
        (json!({ "rows": [{ "part": 0.5 }] }), false, false),
        (json!({ "rows": [] }), false, false),
    ] {
        let same = [Compare::Values, Compare::Types].map(|how| difference(&then, &now, how));
        assert_eq!(same.map(|it| it.is_none()), [same_values, same_types], "{now}");
    }
}
