//! Checking a JSON Schema before llguidance sees it, which skips keywords that it doesn't know and recurses freely.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::error::{Result, bail, ensure, error};

pub const MAX_SCHEMA_BYTES: usize = 1 << 20;

/// Subschemas within subschemas.
const MAX_DEPTH: usize = 32;

/// The same, counted through `$ref`s.
const MAX_REFERENCE_DEPTH: usize = 100;

const MAX_PROPERTIES: usize = 2048;

/// llguidance holds numbers as f64, which has every integer up to this.
const MAX_EXACT: i64 = (1 << 53) - 1;

const FORMATS: [&str; 10] =
    ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];

const PLAIN_KEYWORDS: &str = "type const enum required minItems maxItems minProperties maxProperties minLength \
    maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";

const ANNOTATIONS: &str = "$schema $id $comment $defs definitions title description default examples example \
    deprecated readOnly writeOnly discriminator contentMediaType contentEncoding";

/// Whether a keyword says nothing about which values are valid.
pub fn is_annotation(keyword: &str) -> bool {
    keyword.starts_with("x-") || ANNOTATIONS.split(' ').any(|annotation| annotation == keyword)
}

/// `owner` names the schema in messages.
pub fn check(root: &Value, owner: &str) -> Result<()> {
    let mut walk = Walk { owner, names: HashSet::new(), references: Vec::new() };
    let (mut targets, mut unvisited) = (HashMap::new(), vec!["#"]);
    while let Some(path) = unvisited.pop() {
        let Entry::Vacant(entry) = targets.entry(path) else { continue };
        let target = path.strip_prefix('#').and_then(|pointer| root.pointer(pointer)).ok_or_else(|| {
            error!(InvalidArgument, "{owner} has the `$ref` {path:?}, which is not a path in it, like #/$defs/name")
        })?;
        walk.visit(target, path, 1)?;
        unvisited.extend(entry.insert(std::mem::take(&mut walk.references)).iter().map(|&(path, _)| path));
    }
    ensure!(
        reference_depth(targets) <= MAX_REFERENCE_DEPTH,
        InvalidArgument,
        "the `$ref`s of {owner} nest it deeper than the limit of {MAX_REFERENCE_DEPTH} levels: simplify it"
    );
    Ok(())
}

/// The deepest that following each reference once can lead, in any order, or else some depth past the limit.
fn reference_depth(mut open: HashMap<&str, References>) -> usize {
    let (mut heights, mut tallest) = (HashMap::new(), 0);
    while tallest <= MAX_REFERENCE_DEPTH {
        let before = open.len();
        open.retain(|&target, references| {
            let height =
                references.iter().try_fold(0, |most, (path, depth)| Some((depth + heights.get(path)?).max(most)));
            heights.extend(height.map(|height| (target, height)));
            tallest = height.unwrap_or(0).max(tallest);
            height.is_none()
        });
        if open.len() == before {
            break;
        }
    }
    // The others lead to a cycle. Those on the way there are peeled off a layer at a time.
    let deepest = |references: &References| references.iter().map(|&(_, depth)| depth).max().unwrap_or(0);
    while tallest <= MAX_REFERENCE_DEPTH {
        let referred: HashSet<_> = open.values().flatten().map(|&(path, _)| path).collect();
        let layer = open.extract_if(|target, _| !referred.contains(target));
        let Some(depth) = layer.map(|(_, references)| deepest(&references)).max() else { break };
        tallest += depth;
    }
    // One chain might pass through all that are left.
    tallest + open.values().map(deepest).sum::<usize>()
}

/// Generators give the whole range of a type as its bounds. Narrower ones, which llguidance can work with, are as good.
pub fn narrow_bounds(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(narrow_bounds),
        Value::Object(keywords) => {
            for (keyword, value) in keywords {
                match (keyword.as_str(), value.as_f64()) {
                    ("maximum" | "exclusiveMaximum", Some(bound)) if bound > MAX_EXACT as f64 => {
                        *value = MAX_EXACT.into()
                    }
                    ("minimum" | "exclusiveMinimum", Some(bound)) if bound < -MAX_EXACT as f64 => {
                        *value = (-MAX_EXACT).into()
                    }
                    ("const" | "enum", _) => {}
                    _ => narrow_bounds(value),
                }
            }
        }
        _ => {}
    }
}

fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(values) => values.iter().any(has_huge_number),
        Value::Object(values) => values.values().any(has_huge_number),
        _ => value.as_f64().is_some_and(|number| number.abs() > MAX_EXACT as f64),
    }
}

/// Why a keyword that is supported in general can't be enforced here.
fn flaw(keyword: &str, value: &Value, siblings: &Map<String, Value>) -> Option<String> {
    let required = || siblings.get("required").and_then(Value::as_array).map_or(0, Vec::len) as f64;
    let number = value.as_f64().unwrap_or(0.0);
    let is_huge = match keyword {
        "const" | "enum" => has_huge_number(value),
        "minimum" | "exclusiveMinimum" => number > MAX_EXACT as f64,
        "maximum" | "exclusiveMaximum" => number < -MAX_EXACT as f64,
        _ => false,
    };
    match keyword {
        _ if is_huge => Some("with numbers past 2^53, which would be rounded: make them strings".into()),
        "format" if !FORMATS.iter().any(|format| value == format) => {
            Some(format!("but for {}: remove it", FORMATS.join(", ")))
        }
        "additionalItems" if !siblings.get("items").is_some_and(Value::is_array) => {
            Some("unless `items` is a list: use `items`".into())
        }
        "minProperties" if number > required() + 1.0 => {
            Some("where free keys, which may repeat, must make up the count: list them as `required`".into())
        }
        _ => None,
    }
}

/// The `$ref`s in one definition, each with its depth there.
type References<'a> = Vec<(&'a str, usize)>;

struct Walk<'a> {
    owner: &'a str,
    /// The properties of all objects, because `allOf` can merge them into one.
    names: HashSet<&'a str>,
    references: References<'a>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, schema: &'a Value, path: &str, depth: usize) -> Result<()> {
        let owner = self.owner;
        ensure!(
            depth <= MAX_DEPTH,
            InvalidArgument,
            "{owner} nests deeper than the limit of {MAX_DEPTH} levels: flatten it"
        );
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(_) => return Ok(()),
            _ => bail!(InvalidArgument, "{owner} needs a schema at {path}, which is an object, true or false"),
        };
        for (keyword, value) in keywords {
            if let Some(flaw) = flaw(keyword, value, keywords) {
                bail!(Unsupported, "the keyword `{keyword}` at {path} of {owner} is not supported {flaw}");
            }
            match (keyword.as_str(), value) {
                ("$ref", Value::String(path)) => self.references.push((path, depth)),
                ("properties" | "patternProperties", Value::Object(schemas)) => {
                    self.count(schemas.keys().map(String::as_str))?;
                    for (name, schema) in schemas {
                        self.visit(schema, &format!("{path}/{keyword}/{name:.100}"), depth + 1)?;
                    }
                }
                ("required", Value::Array(names)) => self.count(names.iter().filter_map(Value::as_str))?,
                ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                    for (index, schema) in schemas.iter().enumerate() {
                        self.visit(schema, &format!("{path}/{keyword}/{index}"), depth + 1)?;
                    }
                }
                ("items" | "additionalItems" | "additionalProperties", _) => {
                    self.visit(value, &format!("{path}/{keyword}"), depth + 1)?;
                }
                ("$ref" | "properties" | "patternProperties" | "anyOf" | "oneOf" | "allOf" | "prefixItems", _) => {
                    bail!(InvalidArgument, "`{keyword}` at {path} of {owner} holds the wrong type: see json-schema.org")
                }
                _ if is_annotation(keyword) || PLAIN_KEYWORDS.split(' ').any(|plain| plain == keyword) => {}
                _ => {
                    bail!(Unsupported, "the keyword `{keyword:.100}` at {path} of {owner} is not supported: remove it")
                }
            }
        }
        Ok(())
    }

    fn count(&mut self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        self.names.extend(names);
        ensure!(
            self.names.len() <= MAX_PROPERTIES,
            InvalidArgument,
            "{} names more properties than the limit of {MAX_PROPERTIES}: split it",
            self.owner
        );
        Ok(())
    }
}
