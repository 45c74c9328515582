//! How the demands on a device's units, which work at the same time, add up to one time.

use findings::{Bound, Times};

/// The time is this norm of the demands: near the largest, but longer where others come close to it, since units
/// that feed each other are never all kept busy.
const NORM: i32 = 4;

/// These take their time besides all others.
fn is_serial(bound: Bound) -> bool {
    matches!(bound, Bound::Launch | Bound::Phases)
}

fn overlapped(demands: &Times) -> f64 {
    norm(demands.iter().filter(|&(bound, _)| !is_serial(bound)).map(|(_, seconds)| seconds))
}

pub fn norm(demands: impl IntoIterator<Item = f64>) -> f64 {
    demands.into_iter().map(|demand| demand.max(0.0).powi(NORM)).sum::<f64>().powf(1.0 / f64::from(NORM))
}

/// What one `demand` is to blame for, of the `whole` that is the norm of it and others.
pub fn part_of(whole: f64, demand: f64) -> f64 {
    if whole > 0.0 { demand * (demand / whole).powi(NORM - 1) } else { 0.0 }
}

/// The demand that makes `whole` together with `known`.
pub fn rest(whole: f64, known: f64) -> f64 {
    (whole.powi(NORM) - known.powi(NORM)).max(0.0).powf(1.0 / f64::from(NORM))
}

pub fn seconds(demands: &Times) -> f64 {
    demands[Bound::Launch] + demands[Bound::Phases] + overlapped(demands)
}

/// What `part` of the `demands` is to blame for. The shares of all parts add up to [`seconds`].
pub fn share(demands: &Times, part: &Times) -> Times {
    let whole = overlapped(demands);
    let weight = |bound| {
        if is_serial(bound) { 1.0 } else { part_of(whole, demands[bound]) / demands[bound].max(f64::MIN_POSITIVE) }
    };
    Times::from_fn(|bound| part[bound] * weight(bound))
}

/// The bound that is to blame for most of the time of `part` of the `demands`. Where its phase is, that is the work
/// that it does there.
pub fn chief_bound(demands: &Times, part: &Times) -> Option<Bound> {
    let largest = |times: Times| {
        let bounds = times.iter().filter(|&(_, seconds)| seconds > 0.0);
        bounds.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(bound, _)| bound)
    };
    match largest(share(demands, part))? {
        Bound::Phases => largest(Times::from_fn(|bound| if is_serial(bound) { 0.0 } else { part[bound] })),
        bound => Some(bound),
    }
}

/// The seconds that would be saved without `part` of the `demands`.
pub fn saving(demands: &Times, part: &Times) -> f64 {
    seconds(demands) - seconds(&Times::from_fn(|bound| (demands[bound] - part[bound]).max(0.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_and_a_hidden_demand_saves_little() {
        let of =
            |pairs: &[(Bound, f64)]| Times::from(pairs.iter().copied().collect::<std::collections::BTreeMap<_, _>>());
        let demands = of(&[(Bound::Dram, 10.0), (Bound::Issue, 2.0), (Bound::Launch, 1.0)]);
        assert!((share(&demands, &demands).sum() - seconds(&demands)).abs() < 1e-9);
        assert!(saving(&demands, &of(&[(Bound::Issue, 2.0)])) < 0.1);
        assert!(saving(&demands, &of(&[(Bound::Dram, 10.0)])) >= 8.0);
    }
}
