//! The images and preimages of ranges. Each is one range, so it also holds any gaps between its parts.

use super::{Map, Piece};
use crate::sql::library::time::clock::Clock;
use crate::time::{DAY, FARTHEST, HOUR, MINUTE, Span, floor};

/// No clock change in use moves the clock further.
const CLOCK_CHANGE: i64 = 3 * HOUR;
/// More than any two offsets differ by.
const OFFSETS: i64 = 2 * DAY;

/// Beyond all values of a query, and well within what calendars can count.
fn bounded(at: i64) -> i64 {
    at.clamp(-FARTHEST / 4 * 3, FARTHEST / 4 * 3)
}

impl Map {
    pub fn image(&self, range: Span) -> Span {
        let range = range.map(bounded, bounded);
        let clock = self.clock();
        let value = |at: i64| self.piece(&clock, at).value;
        match self {
            Self::ToWall(_) | Self::ToInstant(_) | Self::AddDays(..) => {
                let values = |near: Span| {
                    self.parts(&clock, near.intersect(range)).map(|(part, by)| (part.start + by, part.end + by))
                };
                range.map(
                    |start| values(Span::new(start, start + OFFSETS)).fold(i64::MAX, |least, part| least.min(part.0)),
                    |end| values(Span::new(end - OFFSETS, end)).fold(i64::MIN, |most, part| most.max(part.1)),
                )
            }
            Self::FloorMinute(_) => range.map(
                |start| if has_whole_minutes(&clock, start) { value(start) } else { start - MINUTE },
                |end| if has_whole_minutes(&clock, end) { value(end - 1) + 1 } else { end },
            ),
            Self::FromDate(_) => Self::Floor(DAY).preimage(range).map(value, |end| value(end - DAY) + 1),
            _ => range.map(value, |end| value(end - 1) + 1),
        }
    }

    pub fn preimage(&self, range: Span) -> Span {
        let range = range.map(bounded, bounded);
        let clock = self.clock();
        let round_up = |at: i64| self.piece(&clock, at - 1).around.end;
        match self {
            Self::Floor(_)
            | Self::FloorMonths { .. }
            | Self::FloorIsoYear
            | Self::FloorLocalDays { .. }
            | Self::FloorLocalMonths { .. } => range.map(round_up, round_up),
            Self::FloorMinute(_) => range.map(
                |start| if has_whole_minutes(&clock, start) { floor(start - 1, MINUTE) + MINUTE } else { start },
                |end| if has_whole_minutes(&clock, end) { floor(end - 1, MINUTE) + MINUTE } else { end + MINUTE },
            ),
            Self::Shift(by) => range.map(|start| start - by, |end| end - by),
            Self::ToWall(_) | Self::ToInstant(_) => self.preimage_of_parts(&clock, range, 0),
            Self::AddDays(_, days) => self.preimage_of_parts(&clock, range, days * DAY),
            Self::FromWall(zone) => {
                // Skipped wall times map to the instant after them, so look from just before the range.
                let offset = |at: i64| zone.offset_at(at.clamp(range.start.saturating_sub(1), range.end - 1));
                range.map(
                    |start| start + offset(start - 1).min(offset(start - 1 + CLOCK_CHANGE)),
                    |end| end + offset(end).max(offset(end - CLOCK_CHANGE)),
                )
            }
            Self::FromDate(calendar) => calendar.dates_within(range),
        }
    }

    /// For a map that moves each argument by `roughly`, give or take an offset.
    fn preimage_of_parts(&self, clock: &Clock, range: Span, roughly: i64) -> Span {
        let near = |value: i64| self.parts(clock, Span::new(value - roughly - OFFSETS, value - roughly + OFFSETS));
        let first_reaching = |value: i64| {
            let mut reaching = near(value).filter(|(part, by)| part.end + by > value);
            reaching.next().map_or(i64::MIN, |(part, by)| part.start.max(value - by))
        };
        let end_of_those_below = |value: i64| {
            let below = near(value).filter(|(part, by)| part.start + by < value);
            below.last().map_or(i64::MAX, |(part, by)| part.end.min(value - by))
        };
        range.map(first_reaching, end_of_those_below)
    }

    /// Cuts a short range into parts whose arguments all move equally far, and says how far.
    fn parts<'a>(&'a self, clock: &'a Clock, mut rest: Span) -> impl Iterator<Item = (Span, i64)> + 'a {
        std::iter::from_fn(move || {
            let start = (!rest.is_empty()).then_some(rest.start)?;
            let Piece { value, around, .. } = self.piece(clock, start);
            rest.start = around.end.clamp(start + 1, rest.end);
            Some((Span::new(start, rest.start), value - start))
        })
    }
}

fn has_whole_minutes(clock: &Clock, near: i64) -> bool {
    [near - 2 * MINUTE, near + 2 * MINUTE].iter().all(|at| clock.offset(*at) % MINUTE == 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::maps::Chain;
    use crate::time::{Calendar, Every, SECOND, Zone};
    use crate::values::parse_instant;

    const CHANGES: [(&str, &str); 10] = [
        ("America/New_York", "2024-03-10T07:00Z"),
        ("America/New_York", "2024-11-03T06:00Z"),
        ("America/New_York", "2400-11-05T06:00Z"),
        ("America/Havana", "2024-11-03T05:00Z"),
        ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
        ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
        ("America/Sao_Paulo", "2018-11-04T03:00Z"),
        ("America/St_Johns", "2010-11-07T02:31Z"),
        ("Pacific/Apia", "2011-12-30T10:00Z"),
        ("Africa/Monrovia", "1972-01-07T00:44:30Z"),
    ];

    fn changes() -> impl Iterator<Item = (Zone, i64)> {
        CHANGES.into_iter().map(|(name, at)| (Zone::parse(name).unwrap(), parse_instant(at, &Zone::utc()).unwrap()))
    }

    #[test]
    fn images_and_preimages_are_never_too_narrow() {
        let mut random = fastrand::Rng::with_seed(1);
        for (zone, change) in changes() {
            let origin = Clock::of(&zone).instant(0);
            let maps = [
                Map::Floor(7 * MINUTE),
                Map::FloorMonths { width: 1, origin: 0 },
                Map::FloorIsoYear,
                Map::FloorMinute(zone.clone()),
                Map::FloorLocalDays { zone: zone.clone(), width: 1, origin },
                Map::FloorLocalMonths { zone: zone.clone(), width: 1, origin },
                Map::AddDays(zone.clone(), 1),
                Map::AddDays(zone.clone(), -1),
                Map::ToWall(zone.clone()),
                Map::ToInstant(zone.clone()),
                Map::FromWall(zone.clone()),
                Map::FromDate(Calendar { offset: 2 * HOUR, ..Calendar::new(Every::Day, zone.clone()) }),
            ];
            for map in maps.iter().cycle().take(36_000) {
                let step = [15 * MINUTE, 15 * MINUTE, 5 * SECOND][random.usize(..3)];
                let at = change + random.i64(-200..=200) * step - random.i64(0..=1);
                let at = if matches!(map, Map::FromDate(_)) { floor(at, DAY) } else { at };
                let piece = map.piece(&map.clock(), at);
                let mut around = |at: i64| Span::new(at - random.i64(0..8) * step, at + random.i64(0..8) * step + 1);
                assert!(map.image(around(at)).contains(piece.value), "image of {map:?} at {at}");
                assert!(map.preimage(around(piece.value)).contains(at), "preimage of {map:?} at {at}");
                for edge in [piece.around.start, piece.around.end - 1].map(bounded) {
                    let promised = if piece.is_flat { piece.value } else { piece.value + (edge - at) };
                    assert_eq!(map.piece(&map.clock(), edge).value, promised, "piece of {map:?} at {at}");
                }
            }
        }
    }

    #[test]
    fn a_truncated_day_needs_only_its_own_day_when_clocks_change() {
        for (zone, change) in changes().filter(|(zone, _)| zone.name() == "America/New_York").take(2) {
            let maps = [Map::ToWall(zone.clone()), Map::Floor(DAY), Map::ToInstant(zone.clone())];
            for day in Calendar::new(Every::Day, zone).spans(Span::new(change - 2 * DAY, change + 2 * DAY)) {
                assert_eq!(maps.iter().rev().fold(day, |range, map| map.preimage(range)), day);
                assert_eq!(Chain::new(&maps).value(day.end - 1).unwrap(), day.start);
            }
        }
    }
}
