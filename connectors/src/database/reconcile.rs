//! Finds the rows that differ between a table and its copy, without moving the others.
//!
//! Both sides sum the stamps of their rows in buckets of about 128 ids. Buckets whose sums differ are
//! cut into 16, and those that still differ into single ids. So the bytes that travel follow the
//! changes, although the server reads the whole table once.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use spanwise_engine::mirror::Replica;
use spanwise_engine::{Error, Result, Stop};

use super::Session;
use super::ids::{Bucket, mask};
use super::source::Reading;

const ROWS_PER_BUCKET: f64 = 128.0;
const BITS_PER_LEVEL: u32 = 4;
const SAMPLE: usize = 1 << 15;
/// With more buckets to look into than this, they are fetched whole.
const MOST_BUCKETS: usize = 250_000;

/// The rows and the sum of the stamps in each bucket, by its start.
type Sums = HashMap<i64, (u64, i64)>;

pub(super) struct Difference {
    pub replaced: Vec<RangeInclusive<i64>>,
    /// Conditions that select the rows with those ids.
    pub conditions: Vec<String>,
}

/// `None` if it is quicker to fetch every row.
pub(super) fn reconcile(
    reading: &Reading,
    sessions: &mut [Box<dyn Session>],
    replica: &dyn Replica,
) -> Result<Option<Difference>> {
    let ids = &reading.ids;
    let Some((stored, mut shift)) = survey(replica)? else { return Ok(None) };
    let mut difference = Difference { replaced: Vec::new(), conditions: Vec::new() };
    // Integer keys beyond the stored ones are all new. Hashes have no such order.
    let known = if ids.column.is_some() { stored } else { reading.hash_range() };
    let below = known.start().checked_sub(1).map(|last| i64::MIN..=last);
    let beyond = below.into_iter().chain(known.end().checked_add(1).map(|first| first..=i64::MAX));
    for range in beyond.filter(|_| ids.column.is_some()) {
        difference.conditions.push(ids.between(&range));
        difference.replaced.push(range);
    }
    let (mut conditions, mut within): (_, Option<(HashSet<i64>, u32)>) = (ids.divide(&known, sessions.len()), None);
    let (mut fetched, levels) = (Vec::new(), [shift, shift.saturating_sub(BITS_PER_LEVEL), 0]);
    for next in levels.into_iter().skip(1).chain([0]) {
        let theirs = remote_sums(reading, sessions, conditions, shift)?;
        let ours = local_sums(replica, shift, within.as_ref())?;
        let gone = ours.keys().filter(|start| !theirs.contains_key(start));
        difference.replaced.extend(gone.map(|start| Bucket { start: *start, shift }.range()));
        let differing: Vec<_> = theirs.iter().filter(|(start, sum)| ours.get(start) != Some(sum)).collect();
        let is_mostly_changed = within.is_some() && differing.len() > 1000 && differing.len() * 2 > theirs.len();
        let mut suspects = Vec::new();
        for (start, (rows, _)) in &differing {
            let is_mostly_new = *rows > 2 * ours.get(start).map_or(0, |(rows, _)| *rows);
            let is_whole = shift == 0 || is_mostly_new || is_mostly_changed || differing.len() > MOST_BUCKETS;
            if is_whole { &mut fetched } else { &mut suspects }.push(Bucket { start: **start, shift });
        }
        if suspects.is_empty() {
            break;
        }
        conditions = reading.conditions(&suspects, &known);
        (within, shift) = (Some((suspects.iter().map(|bucket| bucket.start).collect(), shift)), next);
    }
    if fetched.len() > MOST_BUCKETS && !ids.is_indexed {
        return Ok(None);
    }
    difference.conditions.extend(reading.conditions(&fetched, &known));
    difference.replaced.extend(fetched.into_iter().map(Bucket::range));
    Ok(Some(difference))
}

/// The range of the stored ids, and the size of bucket that suits how densely most of them lie.
fn survey(replica: &dyn Replica) -> Result<Option<(RangeInclusive<i64>, u32)>> {
    let (mut sample, mut stride, mut seen, mut bounds) = (Vec::<i64>::new(), 1_usize, 0_usize, (i64::MAX, i64::MIN));
    replica.stamps(&mut |ids, _| {
        bounds = ids.iter().fold(bounds, |(low, high), id| (low.min(*id), high.max(*id)));
        sample.extend(ids.iter().skip(seen.next_multiple_of(stride) - seen).step_by(stride));
        seen += ids.len();
        while sample.len() > 2 * SAMPLE {
            (sample, stride) = (sample.iter().copied().step_by(2).collect(), stride * 2);
        }
    })?;
    sample.sort_unstable();
    let apart = (sample.len() / 2).min(16);
    let mut gaps: Vec<u64> = sample.windows(apart + 1).map(|run| run[apart].abs_diff(run[0])).collect();
    gaps.sort_unstable();
    let width = |gap: &u64| *gap as f64 / (apart.max(1) * stride) as f64 * ROWS_PER_BUCKET;
    Ok(gaps.get(gaps.len() / 2).map(|gap| (bounds.0..=bounds.1, (width(gap).log2().round() as u32).min(62))))
}

fn local_sums(replica: &dyn Replica, shift: u32, within: Option<&(HashSet<i64>, u32)>) -> Result<Sums> {
    let mut sums = Sums::default();
    replica.stamps(&mut |ids, stamps| {
        let mut stamps = stamps.iter();
        for run in ids.chunk_by(|a, b| a & mask(shift) == b & mask(shift)) {
            let sum = stamps.by_ref().take(run.len()).fold(0_i64, |sum, stamp| sum.wrapping_add(*stamp));
            if within.is_none_or(|(starts, wider)| starts.contains(&(run[0] & mask(*wider)))) {
                add(&mut sums, run[0] & mask(shift), (run.len() as u64, sum));
            }
        }
    })?;
    Ok(sums)
}

fn add(sums: &mut Sums, start: i64, (rows, sum): (u64, i64)) {
    let own = sums.entry(start).or_default();
    *own = (own.0 + rows, own.1.wrapping_add(sum));
}

fn remote_sums(
    reading: &Reading,
    sessions: &mut [Box<dyn Session>],
    conditions: Vec<String>,
    shift: u32,
) -> Result<Sums> {
    let (queue, sums, stop) = (Mutex::new(conditions), Mutex::new(Sums::default()), Stop::current());
    let parse = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b',');
        let start = reading.ids.parse(fields.next()?)?;
        let mut number = || std::str::from_utf8(fields.next()?).ok()?.parse::<i128>().ok();
        Some((start, (number()? as u64, number()? as i64)))
    };
    let work = |session: &mut Box<dyn Session>| {
        stop.govern_this_thread();
        std::iter::from_fn(|| queue.lock().pop()).try_for_each(|condition| {
            session.stream(&reading.sums(&condition, shift), &mut |lines| {
                let mut sums = sums.lock();
                for line in lines.ranges() {
                    let (start, sum) = parse(&lines.bytes[line])
                        .ok_or_else(|| Error::data("the server's checksums cannot be read"))?;
                    add(&mut sums, start, sum);
                }
                Ok(())
            })
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = sessions.iter_mut().map(|session| scope.spawn(|| work(session))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(sums.into_inner())
}
