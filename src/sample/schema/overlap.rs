//! Telling whether two schemas can share a value. A keyword that is passed over here only makes that seem likelier.

use serde_json::Value;

use super::keywords::{Keywords, list, texts};
use super::{Rewriter, references};
use crate::error::Result;

/// A bit for each type.
pub type Types = u8;

pub const NULL: Types = 1;
pub const BOOLEAN: Types = 2;
pub const NUMBER: Types = 4;
pub const STRING: Types = 8;
pub const ARRAY: Types = 16;
pub const OBJECT: Types = 32;
pub const ANY: Types = 63;

pub const TYPES: [(&str, Types); 6] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];

/// How far references and unions are followed, and how far properties are.
const MAX_INDIRECTION: usize = 16;
const MAX_NESTING: usize = 3;

/// Making an outline takes longer than comparing two.
const STEPS_OF_OUTLINE: usize = 4;

pub fn types(keywords: &Keywords) -> Types {
    let bit = |name| TYPES.iter().find(|known| known.0 == name).map_or(NUMBER, |known| known.1);
    texts(keywords, "type").map(bit).reduce(|all, one| all | one).unwrap_or(ANY)
}

pub fn type_of(value: &Value) -> Types {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(_) => NUMBER,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

/// Equality as JSON Schema has it, where 1 is 1.0.
pub fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            let is_shared = |(key, left)| right.get::<String>(key).is_some_and(|right| same(left, right));
            left.len() == right.len() && left.iter().all(is_shared)
        }
        _ => left == right,
    }
}

/// One way through a schema's unions.
#[derive(Clone)]
pub struct Outline<'a> {
    /// The schemas that all hold on this way.
    pub parts: Vec<&'a Keywords>,
    pub types: Types,
    /// The only values that it allows, if it lists them.
    values: Option<Vec<&'a Value>>,
    pub required: Vec<&'a str>,
    /// Whether there are more parts than were followed.
    pub is_cut_short: bool,
}

impl<'a> Outline<'a> {
    const ANYTHING: Self =
        Self { parts: Vec::new(), types: ANY, values: None, required: Vec::new(), is_cut_short: false };

    /// The schemas that `properties` gives for a key.
    pub fn listing(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get("properties")?.get(name))
    }

    fn property(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| {
            let others = || part.get("additionalProperties").filter(|_| !part.contains_key("patternProperties"));
            part.get("properties").and_then(|listed| listed.get(name)).or_else(others)
        })
    }
}

/// Every value that these may allow, if they all list theirs.
pub fn listed_values<'a>(outlines: &[Outline<'a>]) -> Option<Vec<&'a Value>> {
    outlines.iter().map(|outline| outline.values.clone()).collect::<Option<Vec<_>>>().map(|lists| lists.concat())
}

impl<'a> Rewriter<'a> {
    pub(super) fn outlines(&self, schema: &'a Value) -> Result<Vec<Outline<'a>>> {
        self.outlines_within(vec![Outline::ANYTHING], schema, 0)
    }

    /// Of an option, where the keywords beside its union hold too.
    pub(super) fn option_outlines(&self, option: &'a Value, beside: &'a Keywords) -> Result<Vec<Outline<'a>>> {
        self.add_part(self.outlines(option)?, beside)
    }

    fn outlines_within(&self, mut ways: Vec<Outline<'a>>, schema: &'a Value, depth: usize) -> Result<Vec<Outline<'a>>> {
        let Some(keywords) = schema.as_object().filter(|_| depth < MAX_INDIRECTION) else {
            ways.retain(|_| schema != false);
            ways.iter_mut().for_each(|way| way.is_cut_short |= schema != true);
            return Ok(ways);
        };
        ways = self.add_part(ways, keywords)?;
        for path in texts(keywords, "$ref") {
            ways =
                self.outlines_within(ways, references::target(self.root, path).unwrap_or(&Value::Null), depth + 1)?;
        }
        for part in list(keywords, "allOf") {
            ways = self.outlines_within(ways, part, depth + 1)?;
        }
        for union in ["anyOf", "oneOf"].into_iter().filter(|&union| keywords.contains_key(union)) {
            let before = std::mem::take(&mut ways);
            for option in list(keywords, union) {
                let size =
                    |way: &Outline| 1 + way.parts.len() + way.required.len() + way.values.iter().flatten().count();
                self.spend(before.iter().map(size).sum::<usize>() * STEPS_OF_OUTLINE)?;
                ways.extend(self.outlines_within(before.clone(), option, depth + 1)?);
            }
        }
        Ok(ways)
    }

    fn add_part(&self, mut ways: Vec<Outline<'a>>, part: &'a Keywords) -> Result<Vec<Outline<'a>>> {
        let constant = part.get("const").map(std::slice::from_ref);
        let choices = part.get("enum").and_then(Value::as_array).map(Vec::as_slice);
        self.spend(STEPS_OF_OUTLINE)?;
        for way in &mut ways {
            way.parts.push(part);
            way.types &= types(part);
            way.required.extend(texts(part, "required"));
            self.spend(STEPS_OF_OUTLINE + way.required.len())?;
            for listed in constant.into_iter().chain(choices) {
                self.spend(listed.len() * way.values.as_ref().map_or(1, Vec::len))?;
                match &mut way.values {
                    Some(values) => values.retain(|value| listed.iter().any(|other| same(value, other))),
                    None => way.values = Some(listed.iter().collect()),
                }
            }
            if let Some(values) = &mut way.values {
                values.retain(|value| type_of(value) & way.types != 0);
                way.types = values.iter().fold(0, |types, value| types | type_of(value));
            }
        }
        ways.retain(|way| way.types != 0);
        Ok(ways)
    }

    /// Whether no value of the types in `among` fits both.
    pub(super) fn are_apart(
        &self,
        left: &[Outline<'a>],
        right: &[Outline<'a>],
        among: Types,
        nesting: usize,
    ) -> Result<bool> {
        for (left, right) in left.iter().flat_map(|left| right.iter().map(move |right| (left, right))) {
            self.spend(1)?;
            let is_apart = match (left.types & right.types & among, &left.values, &right.values) {
                (0, ..) => true,
                (_, Some(left), Some(right)) => {
                    self.spend(left.len() * right.len() / 4)?;
                    !left.iter().any(|left| right.iter().any(|right| same(left, right)))
                }
                (OBJECT, ..) => {
                    let required = left.required.iter().chain(&right.required).copied();
                    self.telling_key(left, right, required, nesting)?.is_some()
                }
                _ => false,
            };
            if !is_apart {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The first of `names` that can't have a value which suits both.
    pub(super) fn telling_key(
        &self,
        left: &Outline<'a>,
        right: &Outline<'a>,
        names: impl Iterator<Item = &'a str>,
        nesting: usize,
    ) -> Result<Option<&'a str>> {
        for name in names.take_while(|_| nesting < MAX_NESTING) {
            self.spend(left.parts.len() + right.parts.len())?;
            let values = |outline: &Outline<'a>| {
                outline
                    .property(name)
                    .try_fold(vec![Outline::ANYTHING], |ways, schema| self.outlines_within(ways, schema, 0))
            };
            if self.are_apart(&values(left)?, &values(right)?, ANY, nesting + 1)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}
