//! The curves against Elasticsearch. The values are from the tests and documentation of its
//! ES|QL `DECAY` function (credit: Elastic).

use crate::support::{Db, NOW};

/// Curve, scale, offset, decay, distance, expected value, and tolerance where 1e-12 is too strict.
const VALUES: &[(&str, f64, f64, f64, f64, f64, f64)] = &[
    ("exp", 10.0, 5.0, 0.5, 10.0, std::f64::consts::FRAC_1_SQRT_2, 0.0),
    ("exp", 100.0, 10.0, 0.25, 45.0, 0.6155722066724582, 0.0),
    ("exp", 156.0, 23.0, 0.123, 83.0, 0.4466460570185927, 0.0),
    ("exp", 10.0, 0.0, 0.5, 2500.0, 5.527147875260539e-76, 0.0),
    ("gauss", 10.0, 5.0, 0.5, 10.0, 0.8408964152537146, 0.0),
    ("gauss", 100.0, 10.0, 0.25, 45.0, 0.8438157961300179, 0.0),
    ("gauss", 156.0, 23.0, 0.123, 83.0, 0.7334501109633149, 0.0),
    ("gauss", 10.0, 0.0, 0.5, 2500.0, 0.0, 0.0),
    ("linear", 10.0, 5.0, 0.5, 10.0, 0.75, 0.0),
    ("linear", 100.0, 10.0, 0.25, 45.0, 0.7375, 0.0),
    ("linear", 156.0, 23.0, 0.123, 83.0, 0.6626923076923077, 0.0),
    ("linear", 10.0, 0.0, 0.5, 2500.0, 0.0, 0.0),
    ("exp", 10000000.0, 200.0, 0.33, 49990.0, 0.9944951761701727, 0.0),
    ("exp", 10000000.0, 200.0, 0.33, 123456789112113.0, 0.0, 0.0),
    ("gauss", 10000000.0, 200.0, 0.33, 299990.0, 0.9990040963055015, 0.0),
    ("exp", 10000000.0, 200.0, 0.25, 299990.0, 0.959292046002994, 0.0),
    ("linear", 10000000.0, 200.0, 0.25, 299990.0, 0.97751575, 0.0),
    ("exp", 10000.0, 10.0, 0.33, 10726.0, 0.30481724812400407, 0.0),
    ("exp", 10000.0, 10.0, 0.33, 36179.0, 0.01813481247808857, 0.0),
    ("exp", 10000.0, 10.0, 0.33, 7537.0, 0.4340956586740692, 0.0),
    ("gauss", 10000.0, 10.0, 0.33, 10726.0, 0.27996050542437345, 0.0),
    ("gauss", 10000.0, 10.0, 0.33, 36179.0, 5.025924031342025e-07, 0.0),
    ("linear", 10000.0, 10.0, 0.33, 10726.0, 0.28202800000000006, 0.0),
    ("exp", 10.0, 0.0, 0.5, 15.0, 0.354, 0.0005),
    ("exp", 10.0, 0.0, 0.5, 30.0, 0.125, 0.0005),
    ("gauss", 10.0, 0.0, 0.5, 15.0, 0.21, 0.0005),
    ("gauss", 10.0, 0.0, 0.5, 30.0, 0.002, 0.0005),
    ("linear", 10.0, 0.0, 0.5, 15.0, 0.25, 0.0005),
    ("linear", 10.0, 0.0, 0.5, 20.0, 0.0, 0.0005),
    ("linear", 10.0, 5.0, 0.5, 20.0, 0.25, 0.0005),
];

#[test]
fn curves_agree_with_elasticsearch() {
    let mut db = Db::new();
    for &(curve, scale, offset, decay, distance, expected, tolerance) in VALUES {
        let halvings = 0.5f64.ln() / decay.ln();
        let half_life = match curve {
            "exp" => scale * halvings,
            "gauss" => scale * halvings.sqrt(),
            _ => scale * 0.5 / (1.0 - decay),
        };
        // One unit is a millisecond, so that the longest distance is still a timestamp.
        let got = db.float(&format!(
            "SELECT decay_recency({NOW} - interval '{distance} ms', {half_life}::float8 / 3600000, {NOW},
                 '{curve}', {offset}::float8 / 3600000)"
        ));
        assert!(
            (got - expected).abs() <= tolerance.max(expected * 1e-12),
            "{curve}: {got} is not {expected}"
        );
    }
}
