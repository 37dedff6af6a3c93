//! Means, spreads, and whether a gain is more than luck.

use serde_json::{Value, json};

/// The count, sum and sum of squares of some values.
#[derive(Clone, Default)]
pub struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    pub fn add(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    pub fn deviation(&self) -> f64 {
        ((self.squares - self.sum * self.mean()).max(0.0) / (self.count - 1.0).max(1.0)).sqrt()
    }

    pub fn standard_error(&self) -> f64 {
        self.deviation() / self.count.max(1.0).sqrt()
    }

    /// The 95% confidence interval of the mean.
    pub fn interval(&self) -> (f64, f64) {
        // Student's t, to within 0.01 from ten queries on.
        let reach = (1.96 + 2.4 / (self.count - 2.0).max(1.0)) * self.standard_error();
        (self.mean() - reach, self.mean() + reach)
    }

    pub fn to_json(&self) -> Value {
        let (low, high) = self.interval();
        json!({"mean": self.mean(), "low": low, "high": high})
    }
}
