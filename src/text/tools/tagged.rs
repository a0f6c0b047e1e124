//! Qwen3.5's calls, which have a tag for each argument. A string stands bare in its tag, and other values as JSON.

use serde_json::{Map, Value};

use super::{Tool, is_plain_name};
use crate::error::{Result, bail, ensure};
use crate::sample::{ANY_TEXT, Grammar, is_annotation, literal};

const VALUE_END: &str = "\n</parameter>\n";
const FUNCTION_END: &str = "</function>";
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// How an argument is written.
enum Spelling<'a> {
    /// Bare, under this schema.
    Text { schema: &'a Map<String, Value>, nullable: bool },
    /// As JSON or as Python has it, which is how the template writes earlier calls.
    Boolean,
    /// Whatever the others can't express, so that the schema still holds.
    Json,
}

pub fn call(tool: &Tool, grammar: &mut Grammar) -> Result<String> {
    let (root, owner) = (&tool.parameters, tool.owner());
    let is_handled = |keyword: &str| ["type", "properties", "required", "additionalProperties"].contains(&keyword);
    if let Some((keyword, _)) = members(root).find(|(keyword, _)| !is_handled(keyword) && !is_annotation(keyword)) {
        bail!(Unsupported, "the keyword `{keyword}` at the top of {owner} is not supported for this model: remove it");
    }
    // Only for its checks, which are those of the other formats.
    Grammar::default().json(root.clone(), &owner)?;
    let required = root["required"].as_array().map_or(&[][..], Vec::as_slice);
    if let Some(name) =
        required.iter().find(|name| name.as_str().and_then(|name| root["properties"].get(name)).is_none())
    {
        bail!(InvalidArgument, "{owner} require {name}, which is not among their `properties`: add it");
    }

    let mut parts = vec![literal(&format!("<function={}>\n", tool.name))];
    for (name, schema) in members(&root["properties"]) {
        ensure!(is_plain_name(name), Unsupported, "this model can't write the name {name:?} in {owner}: rename it");
        let value = match spelling(schema, root) {
            Spelling::Text { schema, nullable } => text(schema, nullable, grammar),
            Spelling::Boolean => format!("/[Tt]rue|[Ff]alse/ {}", literal(VALUE_END)),
            Spelling::Json => format!("{} {}", grammar.json(standalone(schema, tool)?, &owner)?, literal(VALUE_END)),
        };
        let count = if required.iter().any(|required| required == name) { "" } else { "?" };
        parts.push(format!("({} {value}){count}", literal(&format!("<parameter={name}>\n"))));
    }
    Ok(format!("{} {}", parts.join(" "), literal(FUNCTION_END)))
}

pub fn parse(mut text: &str, tools: &[Tool]) -> serde_json::Result<Vec<(Value, Value)>> {
    let mut calls = Vec::new();
    while let Some((name, rest)) = text.split_once("<function=").and_then(|(_, rest)| rest.split_once(">\n")) {
        let Some(tool) = tools.iter().find(|tool| tool.name == name) else { break };
        let mut arguments = Map::new();
        text = rest;
        while let Some((key, rest)) = text.strip_prefix("<parameter=").and_then(|rest| rest.split_once(">\n")) {
            let Some((value, rest)) = rest.split_once(VALUE_END) else { return Ok(calls) };
            let value = match spelling(&tool.parameters["properties"][key], &tool.parameters) {
                Spelling::Text { nullable: true, .. } if matches!(value, "null" | "None") => Value::Null,
                Spelling::Text { .. } => value.into(),
                Spelling::Boolean => value.eq_ignore_ascii_case("true").into(),
                Spelling::Json => value.parse()?,
            };
            arguments.insert(key.into(), value);
            text = rest;
        }
        if text.starts_with(FUNCTION_END) {
            calls.push((name.into(), arguments.into()));
        }
    }
    Ok(calls)
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The value of `keyword`, if the schema says nothing else.
fn only<'a>(schema: &'a Value, keyword: &str) -> Option<&'a Value> {
    schema.get(keyword).filter(|_| members(schema).all(|(other, _)| other == keyword || is_annotation(other)))
}

fn spelling<'a>(schema: &'a Value, root: &'a Value) -> Spelling<'a> {
    let resolve = |schema: &'a Value| {
        only(schema, "$ref").and_then(|path| root.pointer(path.as_str()?.strip_prefix('#')?)).unwrap_or(schema)
    };
    let (schema, optional) = match only(schema, "anyOf").and_then(Value::as_array).map(Vec::as_slice) {
        Some([inner, null] | [null, inner]) if only(null, "type").is_some_and(|kind| kind == "null") => (inner, true),
        _ => (schema, false),
    };
    let schema = resolve(schema);
    if !optional && only(schema, "type").is_some_and(|kind| kind == "boolean") {
        return Spelling::Boolean;
    }
    let Some(keywords) = schema.as_object() else { return Spelling::Json };
    let or_null = matches!(schema["type"].as_array().map(Vec::as_slice),
        Some([string, null] | [null, string]) if string == "string" && null == "null");
    let is_plain = keywords.iter().all(|(keyword, value)| match keyword.as_str() {
        "type" => value == "string" || or_null,
        "enum" => value.as_array().is_some_and(|texts| !texts.is_empty() && texts.iter().all(Value::is_string)),
        "minLength" | "maxLength" => value.is_u64(),
        "pattern" => value.is_string(),
        other => is_annotation(other),
    });
    let nullable = optional || (or_null && !keywords.contains_key("enum"));
    if is_plain { Spelling::Text { schema: keywords, nullable } } else { Spelling::Json }
}

/// A bare string with its closing tag, as one terminal.
fn text(schema: &Map<String, Value>, nullable: bool, grammar: &mut Grammar) -> String {
    let bound = |keyword| schema.get(keyword).map(Value::to_string);
    let (least, most) = (bound("minLength").unwrap_or("0".into()), bound("maxLength").unwrap_or_default());
    let mut conditions = vec![format!("/(?s:.{{{least},{most}}})/")];
    conditions.push(format!("~({ANY_TEXT} {} {ANY_TEXT})", literal(VALUE_END.trim_end())));
    conditions.extend(schema.get("pattern").and_then(Value::as_str).map(Grammar::pattern));
    if let Some(Value::Array(texts)) = schema.get("enum") {
        let texts: Vec<_> = texts.iter().filter_map(Value::as_str).map(literal).collect();
        conditions.push(format!("({})", texts.join(" | ")));
    }
    let null = if nullable { r#" | "null" | "None""# } else { "" };
    grammar.terminal(&format!("(({}){null}) {}", conditions.join(" & "), literal(VALUE_END)))
}

/// An argument's schema, with the definitions that it may refer to.
fn standalone(schema: &Value, tool: &Tool) -> Result<Value> {
    let mut schema = schema.clone();
    if schema.to_string().contains(r#""$ref":"#) {
        for key in DEFINITIONS {
            schema[key] = tool.parameters[key].clone();
        }
    }
    // Any other path would now lead somewhere else.
    let leads_to_definition = |rest: &str| DEFINITIONS.iter().any(|key| rest.starts_with(&format!("#/{key}/")));
    ensure!(
        schema.to_string().split(r#""$ref":""#).skip(1).all(leads_to_definition),
        Unsupported,
        "for this model, each `$ref` in {} must lead into `$defs`: move its target there",
        tool.owner()
    );
    Ok(schema)
}
