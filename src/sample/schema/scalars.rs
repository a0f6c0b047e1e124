//! Types, constants, numbers and strings.

use serde_json::{Value, json};

use super::keywords::{Keywords, count, texts};
use super::{Draft, Place, Rewriter, formats, pattern};
use crate::error::Result;

/// llguidance holds numbers as f64, which has every integer up to this.
const MAX_EXACT: f64 = ((1u64 << 53) - 1) as f64;

const HUGE: &str = "with numbers past 2^53, which would be rounded: make them strings";

/// Each bound, and the sign of the direction in which it loosens.
const BOUNDS: [(&str, f64); 4] =
    [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)];

impl Rewriter<'_> {
    pub(super) fn scalars(&self, keywords: &Keywords, place: &Place, draft: &mut Draft) -> Result<()> {
        for keyword in ["type", "multipleOf"] {
            keywords.get(keyword).inspect(|&value| draft.set(keyword, value.clone()));
        }
        self.bounds(keywords, place, draft)?;
        self.strings(keywords, place, draft)?;
        for keyword in ["const", "enum"] {
            match keywords.get(keyword) {
                Some(value) if has_huge_number(value) => return Err(self.unsupported(keyword, place, HUGE)),
                Some(value) => draft.set(keyword, self.copy(value)?),
                None => {}
            }
        }
        Ok(())
    }

    fn bounds(&self, keywords: &Keywords, place: &Place, draft: &mut Draft) -> Result<()> {
        let is_integer = texts(keywords, "type").any(|name| name == "integer");
        let range = texts(keywords, "format").find_map(formats::integer_range).filter(|_| is_integer);
        for (keyword, sign) in BOUNDS {
            let implied = match keyword {
                "minimum" => range.map(|(least, _)| least),
                "maximum" => range.map(|(_, most)| most),
                _ => None,
            };
            let given = keywords.get(keyword);
            let bounds = given.and_then(Value::as_f64).into_iter().chain(implied);
            match bounds.map(|bound| bound * sign).reduce(f64::min) {
                Some(reach) if reach < -MAX_EXACT => return Err(self.unsupported(keyword, place, HUGE)),
                // Generators give the whole range of a type as its bounds. Narrower ones are as good.
                Some(reach) => draft.set(keyword, reach.min(MAX_EXACT) * sign),
                // Draft 4's switch.
                None => draft.keywords.extend(given.map(|switch| (keyword.into(), switch.clone()))),
            }
        }
        Ok(())
    }

    fn strings(&self, keywords: &Keywords, place: &Place, draft: &mut Draft) -> Result<()> {
        for keyword in ["minLength", "maxLength"] {
            count(keywords, keyword).inspect(|&length| draft.set(keyword, length.min(i32::MAX as usize)));
        }
        if let Some(source) = texts(keywords, "pattern").next() {
            draft.set("pattern", self.pattern(source, "pattern", place)?);
        }
        if let Some(Value::Object(format)) = texts(keywords, "format").find_map(formats::of_strings) {
            for (keyword, value) in format {
                match draft.keywords.contains_key(&keyword) {
                    true => draft.also.push(json!({keyword: value})),
                    false => draft.set(&keyword, value),
                }
            }
        }
        Ok(())
    }

    /// `keyword` is where the pattern stands.
    pub(super) fn pattern(&self, source: &str, keyword: &str, place: &Place) -> Result<String> {
        let (written, steps) = pattern::rewrite(source)
            .map_err(|problem| self.unsupported(keyword, place, &format!("as {source:.100}, since {problem}")))?;
        self.spend(steps)?;
        Ok(written)
    }
}

pub fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(values) => values.iter().any(has_huge_number),
        Value::Object(values) => values.values().any(has_huge_number),
        _ => value.as_f64().is_some_and(|number| number.abs() > MAX_EXACT),
    }
}
