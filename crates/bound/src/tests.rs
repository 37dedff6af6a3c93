//! Each operation's interval holds its result for any values of its operands. The server tests hold
//! whole formulas against PostgreSQL itself.

use rand::prelude::*;
use rank::curve::{Curve, Fade, age_hours};
use rank::name::Keyword;
use rank::score::{Blend, Mix};

use crate::*;

type Value = Option<f64>;

fn value(random: &mut SmallRng) -> Value {
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        2.0,
        3.0,
        0.5,
        1e300,
        -1e-300,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    match random.random_range(0..20) {
        0 => None,
        1..8 => special.choose(random).copied(),
        _ => Some(random.random_range(-1.0..1.0) * 10f64.powi(random.random_range(-2..3))),
    }
}

/// A value, and an interval that holds it.
fn operand(
    random: &mut SmallRng,
    mut value: impl FnMut(&mut SmallRng) -> Value,
) -> (Value, Interval) {
    let values = Vec::from_iter((0..random.random_range(1..4)).map(|_| value(random)));
    (
        values[0],
        values
            .iter()
            .map(|value| value.map_or(Interval::NULL, Interval::point))
            .fold(Interval::EMPTY, Interval::union),
    )
}

fn bound<const N: usize>(
    operands: [Interval; N],
    node: impl FnOnce(&mut Tree, [Id; N]) -> Id,
) -> Interval {
    let mut tree = Tree::default();
    let inputs =
        std::array::from_fn(|column| tree.add(Node::Input(Input::Column(column, Reading::Float8))));
    let root = node(&mut tree, inputs);
    let mut evaluator = Evaluator::new(&tree, &Utc);
    inputs.into_iter().zip(operands).for_each(|(input, operand)| evaluator.set(input, operand));
    evaluator.update();
    evaluator.get(root)
}

/// PostgreSQL's order: NaN is the greatest.
fn less(a: f64, b: f64) -> bool {
    !a.is_nan() && (b.is_nan() || a < b)
}

#[test]
fn arithmetic_and_comparisons_hold_every_result_that_is_no_error() {
    let random = &mut SmallRng::seed_from_u64(1);
    for _ in 0..rank::test_repetitions() {
        let ((a, left), (b, right)) = (operand(random, value), operand(random, value));
        let strict = |function: fn(f64, f64) -> f64| Some(a.zip(b).map(|(a, b)| function(a, b)));
        let either =
            |function: fn(f64, f64) -> f64| Some(a.zip(b).map(|(a, b)| function(a, b)).or(a).or(b));
        let is_complex = a.zip(b).is_some_and(|(a, b)| {
            a < 0.0 && b.fract() != 0.0 && b.is_finite() || a == 0.0 && b < 0.0
        });
        let results = [
            (Binary::Add, strict(|a, b| a + b)),
            (Binary::Subtract, strict(|a, b| a - b)),
            (Binary::Multiply, strict(|a, b| a * b)),
            (Binary::Divide, strict(|a, b| a / b).filter(|_| b != Some(0.0))),
            (Binary::Remainder, strict(|a, b| a % b).filter(|_| b != Some(0.0))),
            (Binary::Power, strict(f64::powf).filter(|_| !is_complex)),
            (Binary::Less, strict(|a, b| less(a, b).into())),
            (Binary::Equal, strict(|a, b| (!less(a, b) && !less(b, a)).into())),
            (Binary::Greatest, either(|a, b| if less(a, b) { b } else { a })),
            (Binary::Least, either(|a, b| if less(a, b) { a } else { b })),
            (Binary::Coalesce, Some(a.or(b))),
        ];
        for (operation, result) in results {
            let interval = bound([left, right], |tree, [a, b]| tree.binary(operation, a, b));
            assert!(
                result.is_none_or(|result| interval.holds(result)),
                "{operation:?} of {a:?} in {left:?} and {b:?} in {right:?}: {interval:?}"
            );
        }
        type Function = fn(f64) -> f64;
        let functions: [(_, Function); 6] = [
            (Unary::Absolute, f64::abs),
            (Unary::Exp, f64::exp),
            (Unary::Ln, f64::ln),
            (Unary::SquareRoot, f64::sqrt),
            (Unary::Floor, f64::floor),
            (Unary::Real, |a| (a as f32).into()),
        ];
        for (operation, function) in functions {
            let (interval, result) =
                (bound([left], |tree, [a]| tree.unary(operation, a)), a.map(function));
            let is_error =
                a.is_some_and(|a| a < 0.0) && matches!(operation, Unary::Ln | Unary::SquareRoot);
            assert!(
                is_error || interval.holds(result),
                "{operation:?} of {a:?} in {left:?}: {interval:?}"
            );
        }
    }
}

#[test]
fn score_lies_in_its_interval_for_any_fade_age_and_alpha() {
    let random = &mut SmallRng::seed_from_u64(1);
    let hours = |random: &mut SmallRng| 10f64.powf(random.random_range(-3.0..6.0));
    for _ in 0..rank::test_repetitions() {
        let fades = [(); 2].map(|()| Fade {
            half_life_hours: if random.random_bool(0.1) { f64::INFINITY } else { hours(random) },
            curve: Curve::WORDS.choose(random).unwrap().1,
            grace_hours: hours(random) * f64::from(random.random_bool(0.3)),
            min_recency: random.random::<f64>() * f64::from(random.random_bool(0.3)),
        });
        let (sim, sims) = operand(random, |random| {
            value(random).map(|sim| if sim.abs() > 1.0 { sim.recip() } else { sim })
        });
        let (ts, times) = operand(random, |random| {
            random
                .random_bool(0.9)
                .then(|| (hours(random) * random.random_range(-3.6e9..1e9)).round())
        });
        let (alpha, alphas) =
            operand(random, |random| Some(random.random_range(-0.2..1.2f64).clamp(0.0, 1.0)));
        let mix = Mix::new(alpha.unwrap(), Blend::WORDS.choose(random).unwrap().1).unwrap();
        let settings = PolicyBounds::new(mix, fades.into_iter().take(random.random_range(1..3))).0;
        let ([half_life, curve, grace, floor], _, blend) = PolicyBounds::split(settings);
        let interval = bound(
            [sims, times, alphas, half_life, curve, grace, floor, blend],
            |tree, [sim, ts, alpha, half_life, curve, grace, floor, blend]| {
                let age = tree.with_constant(Binary::AgeHours, ts, 0.0);
                let recency = tree.add(Node::Recency([age, half_life, curve, grace, floor]));
                tree.add(Node::Score([sim, recency, alpha, blend]))
            },
        );
        let score = mix
            .score(sim.unwrap_or(f64::NAN), fades[0].recency(age_hours(ts.map(|ts| ts as i64), 0)));
        assert!(
            interval.holds(Some(score)),
            "{score} is not in {interval:?}: {fades:?} {mix:?} {sim:?} {ts:?}"
        );
    }
}
