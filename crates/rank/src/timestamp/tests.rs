use jiff::Timestamp;
use rand::prelude::*;

use super::*;

#[test]
fn written_times_read_back_and_damaged_ones_never_panic() {
    let random = &mut SmallRng::seed_from_u64(1);
    let zone = Zone::parse("Pacific/Chatham").unwrap();
    let formats = [
        "%Y-%m-%dT%H:%M:%S%:z",
        "%Y%m%dT%H%M%S%z",
        "%F %T %z",
        "%a, %d %b %Y %T %z",
        "%a %b %d %Y %T GMT%z (Local Time)",
        "%B %-d, %Y %I:%M:%S %p %:z",
        "%G-W%V-%uT%T%:z",
        "%Y%jT%H%M%S%z",
        "%a %b %e %T %z %Y",
        "%d/%b/%Y:%T %z",
        "%F %T.000000000000 %z LMT m=+0.25",
        "%F %T (UTC%:z)",
        "%s",
        "%s000",
        "%s000000",
    ];
    for _ in 0..crate::test_repetitions() {
        let time = Timestamp::from_second(random.random_range(220_000_000..4_000_000_000)).unwrap();
        let local = time.to_zoned(TimeZone::fixed(
            Offset::from_seconds(random.random_range(-48..56) * 900).unwrap(),
        ));
        let mut text = local.strftime(formats.choose(random).unwrap()).to_string();
        assert_eq!(parse(&text, &zone, read).unwrap(), Some(time.as_microsecond()), "{text}");
        for _ in 0..random.random_range(1..4) {
            let at = text.floor_char_boundary(random.random_range(0..text.len()));
            let end = text.ceil_char_boundary(at + random.random_range(0..4));
            text.replace_range(
                at..end,
                ["9", "0", "-", "+", " ", ":", ".", "é", "e", "[", "(", "99999999999"]
                    .choose(random)
                    .unwrap(),
            );
        }
        if let Err(error) = parse(&text, &zone, read) {
            assert_eq!(error.0.class, Class::InvalidTime);
        }
    }
}

#[test]
fn epoch_times_in_any_unit_are_read_rightly_or_refused() {
    let (random, zone) = (&mut SmallRng::seed_from_u64(2), Zone::parse("UTC").unwrap());
    for _ in 0..crate::test_repetitions() {
        // From a year to 300 years either side of 1970.
        let seconds = 10f64.powf(random.random_range(7.5..9.97)) as i64;
        let seconds = if random.random() { seconds } else { -seconds };
        for zeros in ["000", "000000", "000000000"] {
            match parse(&format!("{seconds}{zeros}"), &zone, read) {
                Ok(time) if seconds < 0 => assert_eq!(time, Some(seconds * 1_000_000)),
                Err(_) if seconds < 0 => assert!(seconds >= -100_000_000, "{seconds}{zeros}"),
                // These may also spell a date.
                _ if seconds < 220_000_000 => {}
                time => assert_eq!(time.unwrap(), Some(seconds * 1_000_000)),
            }
        }
    }
}
