//! A policy: everything that one profile says about scoring.

use foldhash::HashMap;
use serde_json::{Map, Value, json};

use crate::curve::{Curve, Fade};
use crate::error::{Error, Result, excerpt};
use crate::json::{Fields, number};
use crate::memory;
use crate::name::{Keyword, fold};
use crate::score::{Blend, Mix};

/// More than a type takes as a JSON value and as text: serde_json's smallest object has 640 bytes.
const JSON_TYPE_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub mix: Mix,
    /// How a note fades when its type is NULL or not configured.
    pub default: Fade,
    /// By folded name: the name as it was typed, and how the type fades.
    types: HashMap<String, (String, Fade)>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mix: Mix { alpha: 0.6, blend: Blend::Sum },
            default: Fade::plain(48.0),
            types: HashMap::default(),
        }
    }
}

impl Policy {
    /// A policy with no types.
    pub fn new(alpha: f64, blend: Blend, half_life_hours: f64, curve: Curve) -> Result<Self> {
        Ok(Self {
            mix: Mix::new(alpha, blend)?,
            default: Fade { curve, ..Fade::plain(half_life_hours) }
                .checked(Some("default_half_life_hours"))?,
            types: HashMap::default(),
        })
    }

    pub fn add_type(&mut self, name: &str, fade: Fade) -> Result<()> {
        match self.insert(name, fade.checked(Some(name))?)? {
            None => Ok(()),
            Some((other, _)) => Err(Error::invalid(
                format!(
                    "note types \"{}\" and \"{}\" are the same type",
                    excerpt(&other),
                    excerpt(name)
                ),
                "Letter case and surrounding spaces do not count. Keep one of them.",
            )),
        }
    }

    /// Replaces how a type fades, keeping its spelling, or adds it.
    pub fn set_type(&mut self, name: &str, fade: Fade) -> Result<()> {
        if let Some((spelling, _)) = self.insert(name, fade)? {
            self.insert(&spelling, fade)?;
        }
        Ok(())
    }

    /// Returns the entry that the new one replaces.
    fn insert(&mut self, name: &str, fade: Fade) -> Result<Option<(String, Fade)>> {
        let folded = fold(name)?;
        memory::room_for(name.len())?;
        self.types.try_reserve(1)?;
        Ok(self.types.insert(folded, (name.to_owned(), fade)))
    }

    /// How the type with this folded name fades, if it is configured.
    #[inline]
    pub fn configured(&self, folded: &str) -> Option<Fade> {
        self.types.get(folded).map(|entry| entry.1)
    }

    /// Each configured type's name as it was typed, and how it fades, in no order.
    pub fn types(&self) -> impl Iterator<Item = (&str, Fade)> {
        self.types.values().map(|(name, fade)| (name.as_str(), *fade))
    }

    pub fn type_count(&self) -> usize {
        self.types.len()
    }

    pub fn from_json(value: &Value) -> Result<Self> {
        let fields = Fields::new(
            value,
            "the policy",
            &["alpha", "blend", "default_half_life_hours", "default_curve", "types"],
        )?;
        let defaults = Self::default();
        let mut policy = Self::new(
            fields.number("alpha")?.unwrap_or(defaults.mix.alpha),
            fields.keyword("blend")?.unwrap_or(defaults.mix.blend),
            fields.number("default_half_life_hours")?.unwrap_or(defaults.default.half_life_hours),
            fields.keyword("default_curve")?.unwrap_or(defaults.default.curve),
        )?;
        let default = policy.default;
        for (name, settings) in fields.object("types")?.into_iter().flatten() {
            let owner = format!("the policy's type \"{}\"", excerpt(name));
            let fields = Fields::new(
                settings,
                &owner,
                &["half_life_hours", "curve", "grace_hours", "min_recency"],
            )?;
            let fade = Fade {
                half_life_hours: fields
                    .number("half_life_hours")?
                    .unwrap_or(default.half_life_hours),
                curve: fields.keyword("curve")?.unwrap_or(default.curve),
                grace_hours: fields.number("grace_hours")?.unwrap_or(default.grace_hours),
                min_recency: fields.number("min_recency")?.unwrap_or(default.min_recency),
            };
            policy.add_type(name, fade)?;
        }
        Ok(policy)
    }

    /// The policy as users see it. A type lists only the settings that differ from the default
    /// fade, and the default curve is left out where it is `exp`.
    pub fn to_json(&self) -> Result<Value> {
        // A type is one object, and its name is also copied into the text for PostgreSQL.
        memory::room_for(self.types().map(|(name, _)| JSON_TYPE_BYTES + 8 * name.len()).sum())?;
        let plain = fade_json(self.default);
        let types = self.types().map(|(name, fade)| {
            let mut settings = fade_json(fade);
            settings.retain(|key, value| key == "half_life_hours" || plain[key] != *value);
            (name.to_owned(), Value::Object(settings))
        });
        let mut json = json!({
            "alpha": number(self.mix.alpha),
            "blend": self.mix.blend.word(),
            "default_half_life_hours": number(self.default.half_life_hours),
        });
        json["types"] = Map::from_iter(types).into();
        if self.default.curve != Curve::Exp {
            json["default_curve"] = self.default.curve.word().into();
        }
        Ok(json)
    }
}

/// Every setting of a fade, under its column's name.
pub fn fade_json(fade: Fade) -> Map<String, Value> {
    let settings = [
        ("half_life_hours", number(fade.half_life_hours)),
        ("curve", fade.curve.word().into()),
        ("grace_hours", number(fade.grace_hours)),
        ("min_recency", number(fade.min_recency)),
    ];
    settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn damaged_policy_is_refused_or_reads_back_and_gives_a_number() {
        let random = &mut SmallRng::seed_from_u64(1);
        let intact = json!({"alpha": 0.5, "blend": "sum", "default_half_life_hours": 1, "default_curve": "linear",
            "types": {"a": {"half_life_hours": 6, "curve": "gauss", "grace_hours": 2, "min_recency": 0.5}}});
        let places = [
            "",
            "/alpha",
            "/blend",
            "/default_half_life_hours",
            "/default_curve",
            "/types",
            "/types/a",
            "/types/a/half_life_hours",
            "/types/a/curve",
            "/types/a/grace_hours",
            "/types/a/min_recency",
        ];
        let values = json!([0, -0.0, 1, -1, 5e-324, 1.7e308, "nan", "inf", "-inf", " 0.5", "Linear", "PRODUCT", "", null, true, [], {}, {"é": {}, "É": {}}]);
        for _ in 0..crate::test_repetitions() {
            let mut damaged = intact.clone();
            for _ in 0..random.random_range(1..4) {
                if let Some(place) = damaged.pointer_mut(places.choose(random).unwrap()) {
                    *place = values.as_array().unwrap().choose(random).unwrap().clone();
                }
            }
            let Ok(policy) = Policy::from_json(&damaged) else { continue };
            assert_eq!(Policy::from_json(&policy.to_json().unwrap()).unwrap(), policy);
            let fade = policy.configured("a").unwrap_or(policy.default);
            assert!(
                [0.0, 1.0, 1e15, f64::INFINITY]
                    .iter()
                    .all(|&age| (0.0..=1.0).contains(&policy.mix.score(0.5, fade.recency(age)))),
                "{damaged}"
            );
        }
    }
}
