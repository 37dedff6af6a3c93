//! `decay_timestamp`

use crate::support::Db;

fn read(db: &mut Db, text: &str, rest: &str) -> String {
    db.one(&format!(
        "SELECT to_json(decay_timestamp($${text}$${rest}) AT TIME ZONE 'UTC') #>> '{{}}'"
    ))
}

#[test]
fn usual_spellings_of_one_instant_agree_in_any_session() {
    let spellings = [
        "2026-04-03T12:30:00Z",
        "2026-04-03t12:30:00z",
        "2026-04-03 12:30",
        "2026-04-03T12:30:00.000000000+00:00",
        "2026-04-03T12:30:00,0Z",
        "2026-04-03T16:00:00+03:30",
        "2026-04-03 14:30:00+02",
        "2026-04-03 07:30:00 -0500",
        "20260403T123000Z",
        "20260403123000",
        "2026-04-03 12:30:00 UTC",
        "2026-04-03 14:30:00 +0200 CEST",
        "2026-04-03T21:30:00[Asia/Tokyo]",
        "2026-W14-5T12:30:00",
        "2026-093T12:30:00",
        "Fri, 03 Apr 2026 12:30:00 GMT",
        "Fri, 3 Apr 2026 14:30:00 +0200 (CEST)",
        "3 apr 2026 08:30 EDT",
        "Fri Apr 03 2026 21:30:00 GMT+0900 (Japan Standard Time)",
        "April 3, 2026 12:30 PM",
        "2026/04/03 12:30:00",
        "2026-4-3 12:30",
        "\u{a0} 2026-04-03  12:30:00\r\n",
        "\"2026-04-03T12:30:00Z\"",
        "2026/04/03(金) 12:30",
        "2026年4月3日 12:30",
        "2026-04-03 04:30:00 (PST)",
        "2026-04-03 (12:30)",
        "2026-04-03 12:30 (edited)",
        "2026-04-03 21:30 (Asia/Tokyo)",
        "2026-04-03 1:30 (PM) +0100",
        "Fri, 03 Apr 2026 21:30:00 (local) +0900",
        "Fri, 03 Apr 2026 06:30:00 CST",
        "2026-04-03 05:30:00 -0700 PDT",
        "2026-04-03 15:30:00.000 +0300 +03 m=+0.012",
        "Fri Apr  3 12:30:00 2026",
        "Fri Apr  3 14:30:00 CEST 2026",
        "Fri Apr 3 14:30:00 2026 +0200",
        "Friday, 03-Apr-26 12:30:00 GMT",
        "03/Apr/2026:12:30:00 +0000",
        "April 3rd, 2026 at 12:30pm",
        "2026-W14-5T12:30:00Z",
        "2026W145T1230Z",
        "2026093T123000Z",
        "2026-04-03T12.5Z",
        "2026-04-03T12:29:60Z",
        "2026-04-03T07:30\u{2212}05:00",
        "+002026-04-03T12:30:00.0000000001Z",
        "2026-04-03T14:30+02:00[Europe/Berlin][u-ca=iso8601]",
        "20260403123000Z",
        "20260403123000000",
        "1775219400",
        "1775219400.0",
        "1.7752194e9",
        "1775219400000",
        "1775219400000000",
        "1775219400000000000",
    ];
    let mut db = Db::new();
    for session in [
        "SET timezone = 'UTC'",
        "SET timezone = 'Asia/Tokyo'; SET datestyle = 'German, DMY'; SET timezone_abbreviations = 'Australia'",
    ] {
        db.run(session);
        for text in spellings {
            assert_eq!(read(&mut db, text, ""), "2026-04-03T12:30:00", "{text}");
        }
    }
}

#[test]
fn dates_fractions_extremes_and_zones() {
    let mut db = Db::new();
    let cases = [
        ("2026-04-03", "", "2026-04-03T00:00:00"),
        ("20260403", "", "2026-04-03T00:00:00"),
        ("25. 12. 2026", "", "2026-12-25T00:00:00"),
        ("2026/ 4/ 3 GMT UTC", "", "2026-04-03T00:00:00"),
        ("20260403.0", "", "2026-04-03T00:00:00"),
        ("2026093", "", "2026-04-03T00:00:00"),
        ("17760704", "", "1776-07-04T00:00:00"),
        ("25122026", "", "2026-12-25T00:00:00"),
        ("2026-04", "", "2026-04-01T00:00:00"),
        ("April 2026", "", "2026-04-01T00:00:00"),
        ("2026-W14", "", "2026-03-30T00:00:00"),
        ("2026-04-03T24:00:00Z", "", "2026-04-04T00:00:00"),
        ("20260403123000.123", "", "2026-04-03T12:30:00.123"),
        ("2026-04-03T12:30:00.1234560001Z", "", "2026-04-03T12:30:00.123456"),
        ("1775219400123456499", "", "2026-04-03T12:30:00.123456"),
        ("31536000", "", "1971-01-01T00:00:00"),
        ("31536000000", "", "1971-01-01T00:00:00"),
        ("-27170553600", "", "1109-01-01T00:00:00"),
        ("25/12/2026", "", "2026-12-25T00:00:00"),
        ("12/25/2026", "", "2026-12-25T00:00:00"),
        ("04.04.2026", "", "2026-04-04T00:00:00"),
        ("1775219400.123456", "", "2026-04-03T12:30:00.123456"),
        ("2026-04-03T12:30:00.1234567Z", "", "2026-04-03T12:30:00.123457"),
        ("0", "", "1970-01-01T00:00:00"),
        ("-5017593600", "", "1811-01-01T00:00:00"),
        ("9999-12-31T23:59:59Z", "", "9999-12-31T23:59:59"),
        ("0001-01-01T00:00:00", "", "0001-01-01T00:00:00"),
        ("Infinity", "", "infinity"),
        ("2026-04-03", ", ' asia/tokyo'", "2026-04-02T15:00:00"),
        ("2026-04-03 12:00", ", '-05:00'", "2026-04-03T17:00:00"),
        ("2026-04-03T12:00Z", ", 'Asia/Tokyo'", "2026-04-03T12:00:00"),
        ("2026-09-06", ", 'America/Santiago'", "2026-09-06T04:00:00"),
        ("", "", "NULL"),
        (" ", "", "NULL"),
        ("null", "", "NULL"),
    ];
    for (text, rest, expected) in cases {
        assert_eq!(read(&mut db, text, rest), expected, "{text}");
    }
    assert_eq!(db.one("SELECT decay_timestamp(NULL)"), "NULL");
}

#[test]
fn ambiguous_and_unreadable_text_is_named_or_becomes_null() {
    let mut db = Db::new();
    let cases = [
        ("03/04/2026", "day or the month"),
        ("3.4.2026 10:00", "day or the month"),
        ("2026", "ambiguous"),
        ("2026.04", "ambiguous"),
        ("260403", "ambiguous"),
        ("03042026", "day or the month"),
        ("2026-13", "no real date"),
        ("20261303123000", "no real date"),
        ("2026-04-03T24:01Z", "no known format"),
        ("2026-04-03 12:30 (IST)", "parentheses"),
        ("2026-04-03 12:30 (Tokyo time)", "parentheses"),
        ("2026-04-03 (Fri) and later", "no known format"),
        ("2026-04-03 12:30 CST", "no known format"),
        ("2026-04-03 3:30 +0200 PM", "no known format"),
        ("2026-04-03-12:30", "no known format"),
        ("3 Apr 202", "no known format"),
        ("Mon, 03 Apr 2026", "weekday"),
        ("46115.52", "spreadsheet"),
        ("202604031230", "ambiguous"),
        ("2026-10-25 02:30", "skip or repeat"),
        ("2026-02-30", "no real date"),
        ("20261303", "no real date"),
        ("03/04/26", "no known format"),
        ("yesterday", "no known format"),
        ("now", "no known format"),
        ("Fri, 03 Apr 2026 12:30:00 IST", "no known format"),
        ("1e30", "too large"),
        ("NaN", "cannot read"),
    ];
    for (text, cause) in cases {
        let call = format!("SELECT decay_timestamp('{text}', 'Europe/Berlin')");
        assert!(db.fails(&call, "22007", cause).message().contains(text));
        assert_eq!(read(&mut db, text, ", 'Europe/Berlin', on_error => 'NULL'"), "NULL");
    }
    db.refuses(
        "SELECT decay_timestamp('0', 'Mars/Olympus', 'null')",
        "22023",
        "unknown zone \"Mars/Olympus\"",
    );
    db.refuses("SELECT decay_timestamp('0', on_error => 'skip')", "22023", "\"skip\"");
}
