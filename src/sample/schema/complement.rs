//! A schema for the values that fail another.

use serde_json::{Value, json};

use super::keywords::{Keywords, count, is_annotation, list, members, texts};
use super::overlap::{ARRAY, BOOLEAN, NUMBER, OBJECT, STRING, TYPES, Types, type_of, types};
use super::scalars::has_huge_number;
use super::{Rewriter, STEPS_OF_SUBSCHEMA, all_of, pattern, references, under};
use crate::error::Result;

const MAX_DEPTH: usize = 8;

impl<'a> Rewriter<'a> {
    /// `None` if a keyword has no opposite that llguidance enforces.
    pub(super) fn complement(&self, schema: &'a Value, depth: usize) -> Result<Option<Value>> {
        self.spend(STEPS_OF_SUBSCHEMA)?;
        let keywords = match schema {
            Value::Bool(allows_all) => return Ok(Some((!allows_all).into())),
            Value::Object(keywords) if depth < MAX_DEPTH => keywords,
            _ => return Ok(None),
        };
        let inner = |schemas: &mut dyn Iterator<Item = &'a Value>| {
            schemas.map(|schema| self.complement(schema, depth + 1)).collect::<Result<Option<Vec<_>>>>()
        };
        let mut failures = Vec::new();
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| !is_annotation(keyword)) {
            let ways = match keyword.as_str() {
                "$ref" => {
                    let target = value.as_str().and_then(|path| references::target(self.root, path));
                    inner(&mut [target.unwrap_or(&Value::Null)].into_iter())?
                }
                "allOf" => inner(&mut list(keywords, keyword).iter())?,
                "anyOf" => inner(&mut list(keywords, keyword).iter())?.map(|each| vec![all_of(each)]),
                "properties" => inner(&mut members(keywords, keyword).map(|(_, schema)| schema))?.map(|each| {
                    let wrong = |((name, _), schema): ((&String, _), Value)| {
                        json!({"type": "object", "properties": {name: schema}, "required": [name]})
                    };
                    members(keywords, keyword).zip(each).map(wrong).collect()
                }),
                _ => failing(keywords, keyword, &self.copy(value)?),
            };
            let Some(ways) = ways else { return Ok(None) };
            self.spend(ways.len() * STEPS_OF_SUBSCHEMA)?;
            failures.extend(ways);
        }
        Ok(Some(under("anyOf", failures)))
    }
}

/// The ways to fail a keyword that holds no schema.
fn failing(keywords: &Keywords, keyword: &str, value: &Value) -> Option<Vec<Value>> {
    let bound = |opposite: &str| value.is_number().then(|| vec![json!({"type": "number", opposite: value})]);
    let fewer = |name: &str, opposite: &str| {
        let most = count(keywords, keyword)?.checked_sub(1);
        Some(most.map(|most| json!({"type": name, opposite: most})).into_iter().collect())
    };
    let more = |name: &str, opposite: &str| {
        Some(vec![json!({"type": name, opposite: count(keywords, keyword)?.checked_add(1)?})])
    };
    match keyword {
        _ if has_huge_number(value) => None,
        // No keyword asks for a fraction.
        "type" if texts(keywords, keyword).any(|name| name == "integer") => None,
        "type" => Some(vec![other_types(types(keywords))]),
        "const" => other_values(std::slice::from_ref(value)),
        "enum" => other_values(value.as_array()?),
        "required" => {
            Some(texts(keywords, keyword).map(|name| json!({"type": "object", "properties": {name: false}})).collect())
        }
        "minimum" => bound("exclusiveMaximum"),
        "maximum" => bound("exclusiveMinimum"),
        "exclusiveMinimum" => bound("maximum"),
        "exclusiveMaximum" => bound("minimum"),
        "minLength" => fewer("string", "maxLength"),
        "maxLength" => more("string", "minLength"),
        "minItems" => fewer("array", "maxItems"),
        "maxItems" => more("array", "minItems"),
        _ => None,
    }
}

fn other_types(taken: Types) -> Value {
    json!({"type": TYPES.iter().filter(|(_, bit)| taken & bit == 0).map(|(name, _)| name).collect::<Vec<_>>()})
}

fn other_values(values: &[Value]) -> Option<Vec<Value>> {
    let taken = values.iter().fold(0, |types, value| types | type_of(value));
    if taken & (ARRAY | OBJECT) != 0 {
        return None;
    }
    let mut others = vec![other_types(taken)];
    if taken & BOOLEAN != 0 {
        let unlisted = [true, false].into_iter().filter(|&switch| !values.contains(&switch.into()));
        others.extend(unlisted.map(|switch| json!({"const": switch})));
    }
    if taken & NUMBER != 0 {
        let mut numbers: Vec<_> = values.iter().filter_map(Value::as_f64).collect();
        numbers.sort_by(f64::total_cmp);
        others.push(json!({"type": "number", "exclusiveMaximum": numbers.first()}));
        others.push(json!({"type": "number", "exclusiveMinimum": numbers.last()}));
        let between =
            |pair: &[f64]| json!({"type": "number", "exclusiveMinimum": pair[0], "exclusiveMaximum": pair[1]});
        others.extend(numbers.windows(2).map(between));
    }
    if taken & STRING != 0 {
        others
            .push(json!({"type": "string", "pattern": pattern::other_than(values.iter().filter_map(Value::as_str))?}));
    }
    Some(others)
}
