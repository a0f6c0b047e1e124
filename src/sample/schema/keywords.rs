//! Which keywords say something about a value.

use serde_json::{Map, Value};

pub type Keywords = Map<String, Value>;

/// JSON Schema's keywords that can rule a value out, and what each one holds.
const ASSERTIONS: [(&str, Holds); 10] = [
    ("const", |_| true),
    ("type", |value| value.is_string() || is_texts(value)),
    ("required", |value| is_texts(value) || value.is_boolean()),
    ("$ref pattern format", Value::is_string),
    ("enum anyOf oneOf allOf prefixItems", Value::is_array),
    ("properties patternProperties dependentRequired dependentSchemas dependencies", Value::is_object),
    ("minimum maximum multipleOf", Value::is_number),
    ("exclusiveMinimum exclusiveMaximum", |value| value.is_number() || value.is_boolean()),
    ("minLength maxLength minItems maxItems minContains maxContains minProperties maxProperties", |value| {
        value.as_f64().is_some_and(|count| count >= 0.0 && count.fract() == 0.0)
    }),
    (
        "not if then else items additionalItems unevaluatedItems contains uniqueItems additionalProperties \
         unevaluatedProperties propertyNames",
        |value| value.is_object() || value.is_boolean() || value.is_array(),
    ),
];

type Holds = fn(&Value) -> bool;

/// The last three are draft 3's.
const UNSUPPORTED: [&str; 5] = ["$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy"];

/// Annotations that may hold a schema, or a value that looks like one.
const HOLDERS: &str = "$defs definitions default example examples contentSchema";

fn is_texts(value: &Value) -> bool {
    value.as_array().is_some_and(|values| values.iter().all(Value::is_string))
}

/// The test of what an assertion may hold. `None` for other keywords.
pub fn holds(keyword: &str) -> Option<Holds> {
    ASSERTIONS.iter().find(|(names, _)| names.split(' ').any(|name| name == keyword)).map(|&(_, holds)| holds)
}

/// The assertion that `keyword` is, or is a slip of the pen for.
fn meant(keyword: &str) -> Option<&'static str> {
    let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let written = plain(keyword);
    let is_near = |name: &&str| match name.len() {
        length if length.abs_diff(written.len()) > 1 => false,
        ..5 => plain(name) == written,
        _ => strsim::osa_distance(&plain(name), &written) <= 1,
    };
    ASSERTIONS.iter().flat_map(|(names, _)| names.split(' ')).find(is_near)
}

/// Whether a keyword says nothing about which values are valid. The standard has it so for any that it doesn't know.
pub fn is_annotation(keyword: &str) -> bool {
    keyword.starts_with("x-") || (!UNSUPPORTED.contains(&keyword) && meant(keyword).is_none())
}

/// The cure, if skipping a keyword that is no assertion would lose what its writer meant.
pub fn mistake(keyword: &str, value: &Value) -> Option<String> {
    if keyword.starts_with("x-") || HOLDERS.split(' ').any(|holder| holder == keyword) {
        None
    } else if !is_annotation(keyword) {
        Some(meant(keyword).map_or("remove it".into(), |name| format!("write `{name}`")))
    } else {
        let is_schema = value["type"].is_string() || value["properties"].is_object();
        is_schema.then(|| "move its schema into `properties`, or to the top".into())
    }
}

/// Whether a schema plainly allows every value.
pub fn allows_all(schema: &Value) -> bool {
    schema == true || schema.as_object().is_some_and(|keywords| keywords.keys().all(|keyword| is_annotation(keyword)))
}

pub fn count(keywords: &Keywords, keyword: &str) -> Option<usize> {
    keywords.get(keyword)?.as_f64().map(|count| count as usize)
}

pub fn list<'a>(keywords: &'a Keywords, keyword: &str) -> &'a [Value] {
    keywords.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn members<'a>(keywords: &'a Keywords, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    keywords.get(keyword).and_then(Value::as_object).into_iter().flatten()
}

/// What a keyword holds, as one text or as a list of them.
pub fn texts<'a>(keywords: &'a Keywords, keyword: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    keywords.get(keyword).into_iter().chain(list(keywords, keyword)).filter_map(Value::as_str)
}
