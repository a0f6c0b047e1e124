use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::pattern;
use crate::Status;
use crate::sample::constraint::bytes::{compile, tokens_of};

/// With `", "` and `": "`.
fn written(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(written).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(key, value)| format!("{}: {}", json!(key), written(value))).collect();
            format!("{{{}}}", members.join(", "))
        }
        _ => value.to_string(),
    }
}

/// `tests/reference/schema_cases.py` holds the cases to a validator.
#[test]
fn valid_values_can_be_written_and_invalid_ones_cannot() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../../../tests/data/schema-cases.json")).unwrap();
    let mut faults = Vec::new();
    for case in cases {
        let schema = &case["schema"];
        let constraint =
            compile(|grammar| grammar.json(schema.clone(), "it")).unwrap_or_else(|error| panic!("{schema}: {error}"));
        for kind in ["valid", "invalid", "narrowed"] {
            let values = case[kind].as_array().into_iter().flatten();
            let wrong = values.filter(|value| constraint.takes(&tokens_of(&written(value))) != (kind == "valid"));
            faults.extend(wrong.map(|value| format!("{kind} {value} in {schema}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_unlisted_key_cannot_spell_a_listed_one() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let constraint = compile(|grammar| grammar.json(schema, "it")).unwrap();
    assert!(constraint.takes(&tokens_of(r#"{"a": 1, "b": "\n"}"#)));
    assert!(!constraint.takes(&tokens_of(r#"{"a": 1, "\u0061": "x"}"#)));
}

#[test]
fn a_date_is_a_day_of_the_calendar() {
    let pattern = regex::Regex::new(&super::formats::pattern("date").unwrap()).unwrap();
    let leap_days = (0..=9999).map(|year| (year, 2, 29));
    let days = (0..=13).flat_map(|month| (0..=32).map(move |day| (2027, month, day)));
    for (year, month, day) in leap_days.chain(days) {
        let text = format!("{year:04}-{month:02}-{day:02}");
        assert_eq!(pattern.is_match(&text), year > 0 && jiff::civil::Date::new(year, month, day).is_ok(), "{text}");
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_with_its_keyword_and_place() {
    let cases = [
        ("uniqueItems", json!({"items": {"type": "string"}, "uniqueItems": true})),
        ("maxContains", json!({"contains": {"const": 1}, "maxContains": 1})),
        ("unevaluatedItems", json!({"allOf": [{"prefixItems": [true]}], "unevaluatedItems": false})),
        ("propertyNames", json!({"propertyNames": {"pattern": "a", "maxLength": 3}})),
        ("maxProperties", json!({"properties": {"b": {}, "c": {}, "d": {}}, "maxProperties": 2})),
        ("oneOf", json!({"oneOf": [{"pattern": "a"}, {"pattern": "b"}]})),
        ("if", json!({"if": {"multipleOf": 2}, "then": false})),
        ("pattern", json!({"pattern": "(?<=a)b"})),
        ("pattern", json!({"pattern": "^(?=.*a.{30}$).*b$"})),
        ("$dynamicRef", json!({"$dynamicRef": "#a"})),
        ("max_length", json!({"max_length": 3})),
        ("requierd", json!({"requierd": ["a"]})),
        ("name", json!({"type": "object", "name": {"type": "string"}})),
    ];
    for (keyword, schema) in cases {
        let error = super::rewrite(json!({"properties": {"a": schema}}), "it").unwrap_err();
        let is_named = error.to_string().contains(&format!("`{keyword}` at #/properties/a of it"));
        assert!(is_named && error.status() == Status::Unsupported, "{error}");
    }
}

/// Patterns over `a`, `b` and space.
fn any_pattern() -> impl Strategy<Value = String> {
    let leaf =
        prop::sample::select(&["a", "b", " ", "ab", ".", "[ab]", "^", "$", r"\b", r"\B"][..]).prop_map(String::from);
    leaf.prop_recursive(3, 10, 3, |inner| {
        prop_oneof![
            3 => prop::collection::vec(inner.clone(), 2..4).prop_map(|parts| parts.concat()),
            1 => (inner.clone(), inner.clone()).prop_map(|(left, right)| format!("(?:{left}|{right})")),
            1 => (inner.clone(), r"\*|\+|\?|\{1,2\}").prop_map(|(part, count)| format!("(?:[ab]{part}){count}")),
            2 => ("[=!]", inner).prop_map(|(sign, part)| format!("(?{sign}{part})")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn look_ahead_is_removed_without_changing_what_matches(
        source in any_pattern(),
        texts in prop::collection::vec("[ab ]{0,6}", 64),
    ) {
        let plain = regex::Regex::new(&pattern::rewrite(&source).unwrap().0).unwrap();
        // The tokenizer's engine backtracks, and has look-ahead of its own.
        let original = tokenizers::utils::SysRegex::new(&source).unwrap();
        for text in texts {
            prop_assert_eq!(plain.is_match(&text), original.find_iter(&text).next().is_some(), "{} on {:?}", source, text);
        }
    }
}
