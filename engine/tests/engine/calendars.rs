use spanwise_engine::time::{Calendar, DAY, Every, HOUR, MINUTE, Span, Zone};

use crate::memory::at;

fn calendar(every: Every, offset: i64, zone: &str) -> Calendar {
    Calendar { every, offset, zone: Zone::parse(zone).unwrap() }
}

#[test]
fn spans_follow_the_zones_clock() {
    use Every::{Day, Hour, Month, Week, Year};
    let cases = [
        (Day, 0, "America/New_York", "2024-03-10T12:00Z", "2024-03-10", "2024-03-10T05:00Z", "2024-03-11T04:00Z"),
        (Day, 0, "America/New_York", "2024-11-03T12:00Z", "2024-11-03", "2024-11-03T04:00Z", "2024-11-04T05:00Z"),
        // A boundary in a skipped hour takes the first instant after it, and in a repeated hour the earlier.
        (
            Day,
            2 * HOUR,
            "America/New_York",
            "2024-03-10T06:59Z",
            "2024-03-09",
            "2024-03-09T07:00Z",
            "2024-03-10T07:00Z",
        ),
        (
            Day,
            150 * MINUTE,
            "America/New_York",
            "2024-03-10T07:00Z",
            "2024-03-10",
            "2024-03-10T07:00Z",
            "2024-03-11T06:30Z",
        ),
        (
            Day,
            90 * MINUTE,
            "America/New_York",
            "2024-11-03T06:10Z",
            "2024-11-03",
            "2024-11-03T05:30Z",
            "2024-11-04T06:30Z",
        ),
        (Day, 0, "America/Santiago", "2024-09-08T12:00Z", "2024-09-08", "2024-09-08T04:00Z", "2024-09-09T03:00Z"),
        (Day, 0, "Pacific/Apia", "2011-12-30T10:00Z", "2011-12-31", "2011-12-30T10:00Z", "2011-12-31T10:00Z"),
        (
            Hour,
            0,
            "America/Los_Angeles",
            "2023-11-05T08:30Z",
            "2023-11-05T08Z",
            "2023-11-05T08:00Z",
            "2023-11-05T09:00Z",
        ),
        (
            Hour,
            0,
            "America/Los_Angeles",
            "2023-11-05T09:30Z",
            "2023-11-05T09Z",
            "2023-11-05T09:00Z",
            "2023-11-05T10:00Z",
        ),
        (Hour, 0, "Asia/Kolkata", "2025-02-14T05:45Z", "2025-02-14T0530Z", "2025-02-14T05:30Z", "2025-02-14T06:30Z"),
        (
            Hour,
            0,
            "Australia/Lord_Howe",
            "2024-04-06T15:10Z",
            "2024-04-06T14Z",
            "2024-04-06T14:00Z",
            "2024-04-06T15:30Z",
        ),
        (Week, 0, "UTC", "2025-01-01T00:00Z", "2024-12-30", "2024-12-30T00:00Z", "2025-01-06T00:00Z"),
        (Week, 6 * DAY, "UTC", "2025-01-01T00:00Z", "2024-12-29", "2024-12-29T00:00Z", "2025-01-05T00:00Z"),
        (Month, 2 * HOUR, "Europe/Berlin", "2024-03-01T00:59Z", "2024-02", "2024-02-01T01:00Z", "2024-03-01T01:00Z"),
        (Year, 0, "UTC", "1969-12-31T23:59:59.999999Z", "1969", "1969-01-01T00:00Z", "1970-01-01T00:00Z"),
    ];
    for (every, offset, zone, instant, key, start, end) in cases {
        let calendar = calendar(every, offset, zone);
        let span = calendar.span_at(at(instant));
        assert_eq!((&*calendar.key(span), span), (key, Span::new(at(start), at(end))), "{calendar:?} at {instant}");
    }
}

#[test]
fn spans_tile_time_and_their_keys_name_them() {
    let zones = [
        "America/New_York",
        "Australia/Lord_Howe",
        "America/Sao_Paulo",
        "America/St_Johns",
        "Pacific/Apia",
        "Asia/Kathmandu",
    ];
    let grains = [
        (Every::Hour, 0),
        (Every::Hour, 45 * MINUTE),
        (Every::Day, 0),
        (Every::Day, 150 * MINUTE),
        (Every::Week, 3 * DAY),
        (Every::Month, 5 * DAY),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (zone, (every, offset)) in zones.iter().flat_map(|zone| grains.map(|grain| (zone, grain))) {
        let calendar = calendar(every, offset, zone);
        let spans: Vec<Span> = calendar.spans(Span::new(at("2010-06-01"), at("2012-02-01"))).collect();
        for pair in spans.windows(2) {
            let (span, key) = (pair[0], calendar.key(pair[0]));
            assert_eq!(span.end, pair[1].start, "{calendar:?} {key}");
            assert_ne!(key, calendar.key(pair[1]), "{calendar:?} {key}");
            assert_eq!(calendar.span_at(random.i64(span.start..span.end)), span, "{calendar:?} {key}");
            assert_eq!(calendar.span_at(calendar.parse(&key).unwrap().start), span, "{calendar:?} {key}");
        }
    }
}
