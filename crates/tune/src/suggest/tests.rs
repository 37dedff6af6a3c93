use rand::prelude::*;
use rand_distr::{Exp1, StandardNormal};
use rank::curve::MICROS_PER_HOUR;

use super::*;
use crate::sample::{Note, Row};

const NOTES: usize = 1500;

/// One note an hour. `topic` gives the topic and the type of the note at an hour.
fn notes(seed: u64, mut topic: impl FnMut(&mut SmallRng, usize) -> (u64, &'static str)) -> Sample {
    let (random, mut sample) = (&mut SmallRng::seed_from_u64(seed), Sample::new(DESIGN));
    for hour in 0..NOTES {
        let (topic, name) = topic(random, hour);
        let centre = &mut SmallRng::seed_from_u64(topic);
        let vector = [(); 24].map(|()| {
            centre.sample::<f32, _>(StandardNormal) + 0.5 * random.sample::<f32, _>(StandardNormal)
        });
        let row = Row {
            position: hour as u64,
            tenant: 0,
            time: hour as Micros * MICROS_PER_HOUR,
            end: Micros::MAX,
            note_type: sample.types.number(name).unwrap() as u32,
            has_vector: true,
        };
        sample.rows.push(row);
        sample.notes.push(Note::new(row, &vector).unwrap());
    }
    sample
}

fn report(sample: &Sample) -> Value {
    suggest(sample, NOTES as Micros * MICROS_PER_HOUR, &|| ()).unwrap()
}

/// One of the ten topics that are current, each for about `hours`.
fn passing(random: &mut SmallRng, hour: usize, hours: usize) -> u64 {
    (hour * 10 / hours + random.random_range(0..10)) as u64
}

#[test]
fn half_life_follows_how_long_topics_last() {
    let hours = [40, 400].map(|hours| {
        let report =
            report(&notes(1, |random, hour| (passing(random, hour, hours), ["a", "b"][hour % 2])));
        assert!(report["time_helps"] == true && report["policy"]["types"] == json!({}), "{report}");
        report["policy"]["default_half_life_hours"].as_f64().unwrap()
    });
    assert!((4.0..50.0).contains(&(hours[1] / hours[0])), "{hours:?}");
}

#[test]
fn lasting_topics_bursts_and_duplicates_show_no_effect_of_time() {
    for seed in 0..3 {
        let lasting = notes(seed, |random, _| (random.random_range(0..100), "a"));
        let bursts = notes(seed, |_, hour| (hour as u64 / 8 + 1000 * seed, "a"));
        let mut duplicates = notes(seed, |_, _| (0, "a"));
        for note in &mut duplicates.notes {
            *note = Note::new(note.row, &[1.0, (note.row.position % 3) as f32]).unwrap();
        }
        for report in [lasting, bursts, duplicates].iter().map(report) {
            assert!(report["time_helps"] == false && report["policy"]["alpha"] == 1, "{report}");
        }
    }
}

/// Gives the notes a turn every 20 seconds, and a pause after each `turns` of them.
fn in_sessions(mut sample: Sample, turns: usize, pause_hours: usize) -> Sample {
    for (turn, note) in sample.notes.iter_mut().enumerate() {
        let pauses = (turn / turns * pause_hours) as Micros * MICROS_PER_HOUR;
        note.row.time = pauses + turn as Micros * 20_000_000;
    }
    sample
}

#[test]
fn sessions_of_a_conversation_show_no_effect_of_time_but_an_unbroken_stream_does() {
    for (turns, pause_hours, time_helps) in [(25, 72, false), (150, 72, false), (25, 0, true)] {
        // Each turn is on its session's topic, or else on one that lasts.
        let sample = notes(4, |random, turn| match random.random() {
            true => (1000 + (turn / turns) as u64, "a"),
            false => (random.random_range(0..100), "a"),
        });
        let report = report(&in_sessions(sample, turns, pause_hours));
        assert_eq!(report["time_helps"], time_helps, "{report}");
    }
}

#[test]
fn topics_that_carry_over_to_the_next_session_show_no_effect_of_time() {
    let sample = notes(6, |random, turn| ((turn / 60) as u64 + random.random_range(0..2), "a"));
    let report = report(&in_sessions(sample, 60, 72));
    assert_eq!(report["policy"]["alpha"], 1, "{report}");
}

#[test]
fn conversation_needs_a_strong_effect_of_time() {
    let sample = |share| {
        notes(5, |random, turn| match random.random_bool(share) {
            true => (1000 + passing(random, turn, 200), "a"),
            false => (random.random_range(0..100), "a"),
        })
    };
    let slight = report(&in_sessions(sample(0.15), 25, 72));
    assert!(slight["message"].as_str().unwrap().contains("conversation"), "{slight}");
    assert_eq!(slight["policy"]["alpha"], 1);
    assert_eq!(report(&sample(0.15))["time_helps"], true);
    assert_eq!(report(&in_sessions(sample(1.0), 25, 72))["time_helps"], true);
}

#[test]
fn types_that_take_turns_at_the_same_topics_share_a_half_life() {
    for seed in 0..3 {
        let report = report(&notes(seed, |_, hour| (hour as u64 / 60, ["a", "b", "c"][hour % 3])));
        assert!(report["time_helps"] == true && report["policy"]["types"] == json!({}), "{report}");
    }
}

#[test]
fn type_whose_topics_last_longer_gets_its_own_half_life() {
    let report = report(&notes(2, |random, hour| match random.random_range(0..3) {
        0 => (10_000 + random.random_range(0..60), "law"),
        _ => (passing(random, hour, 40), "chat"),
    }));
    let hours = |name: &str| {
        let policy = Policy::from_json(&report["policy"]).unwrap();
        policy.configured(name).unwrap_or(policy.default).half_life_hours
    };
    assert!(hours("law") > 4.0 * hours("chat"), "{report}");
}

#[test]
fn median_life_counts_versions_that_still_stand() {
    let random = &mut SmallRng::seed_from_u64(3);
    let mut sample = notes(3, |random, hour| (passing(random, hour, 400), "a"));
    for row in &mut sample.rows {
        let life = random.sample::<f64, _>(Exp1) * 700.0 / 2f64.ln() * MICROS_PER_HOUR as f64;
        row.end = Some(row.time + life as Micros)
            .filter(|&end| end < NOTES as Micros * MICROS_PER_HOUR)
            .unwrap_or(Micros::MAX);
    }
    let hours = report(&sample)["policy"]["default_half_life_hours"].as_f64().unwrap();
    assert!((600.0..800.0).contains(&hours), "{hours}");
}
