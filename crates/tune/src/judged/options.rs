//! The options of `decay_tune`.

use serde_json::Value;

use rank::Result;
use rank::json::Fields;
use rank::metrics::{DEFAULT_K, Metric, checked_k};
use rank::name::Keyword;

/// A part of the starting profile that the search can be told to leave alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    Alpha,
    Blend,
    Curve,
    DefaultHalfLife,
    Types,
}

impl Keyword for Setting {
    const NOUN: &'static str = "setting to hold fixed";
    const WORDS: &'static [(&'static str, Self)] = &[
        ("alpha", Self::Alpha),
        ("blend", Self::Blend),
        ("curve", Self::Curve),
        ("default_half_life_hours", Self::DefaultHalfLife),
        ("types", Self::Types),
    ];
}

pub struct Options {
    pub metric: Metric,
    pub k: usize,
    pub profile: String,
    /// Whether the profile can store a curve for rows without a type. That of 0.1.0 cannot.
    pub has_default_curve: bool,
    fixed: Vec<Setting>,
}

impl Options {
    pub fn from_json(value: &Value, has_default_curve: bool) -> Result<Self> {
        let fields = Fields::new(value, "the options", &["metric", "k", "profile", "fixed"])?;
        let names = |value: &'_ Value| {
            value
                .as_array()?
                .iter()
                .map(|name| name.as_str().map(Setting::parse))
                .collect::<Option<Vec<_>>>()
        };
        Ok(Self {
            has_default_curve,
            metric: fields.keyword("metric")?.unwrap_or(Metric::Mrr),
            k: fields.number("k")?.map_or(Ok(DEFAULT_K), checked_k)?,
            profile: fields
                .read("profile", "a string", Value::as_str)?
                .unwrap_or("default")
                .to_owned(),
            fixed: fields
                .read("fixed", "an array of names, such as [\"alpha\"]", names)?
                .into_iter()
                .flatten()
                .collect::<Result<_>>()?,
        })
    }

    pub fn holds(&self, setting: Setting) -> bool {
        self.fixed.contains(&setting)
    }
}
