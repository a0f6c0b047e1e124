//! `anyOf`, and the keywords that need a value to fail a schema: `oneOf`, `not` and `if`.

use serde_json::{Value, json};

use super::keywords::{Keywords, list, members};
use super::overlap::{ANY, OBJECT, Outline};
use super::{Place, Rewriter, all_of, under};
use crate::error::Result;

impl<'a> Rewriter<'a> {
    /// A `oneOf` becomes an `anyOf` of options that are narrowed until none fits another.
    pub(super) fn union(&mut self, keywords: &'a Keywords, keyword: &str, place: &Place) -> Result<Value> {
        let options = list(keywords, keyword);
        let tag = keywords.get("discriminator").and_then(|tag| tag.as_str().or(tag["propertyName"].as_str()));
        let is_exclusive = keyword == "oneOf";
        let outlined = options.iter().filter(|_| is_exclusive || tag.is_some());
        let outlines = outlined.map(|option| self.option_outlines(option, keywords)).collect::<Result<Vec<_>>>()?;

        let mut written = Vec::new();
        for (index, option) in options.iter().enumerate() {
            let mut also = Vec::new();
            // The host's parser picks the option by this key, even where it has a default.
            if let Some(tag) = tag.filter(|tag| outlines[index].iter().all(|way| way.listing(tag).next().is_some())) {
                also.push(having(tag));
            }
            for other in (0..options.len()).filter(|&other| is_exclusive && other != index) {
                if self.are_apart(&outlines[index], &outlines[other], ANY, 0)? {
                    continue;
                }
                let difference = match self.difference(&outlines[index], &outlines[other])? {
                    None => self.complement(&options[other], 0)?,
                    found => found,
                };
                let difference = difference.ok_or_else(|| {
                    self.unsupported(
                        keyword,
                        place,
                        &format!("where options {index} and {other} may overlap: use `anyOf`"),
                    )
                })?;
                self.spend(also.len())?;
                if !also.contains(&difference) {
                    also.push(difference);
                }
            }
            also.extend(self.unevaluated(keywords, option, place)?);
            written.push(self.schema_with(option, &place.member(keyword, index), also)?);
        }
        Ok(under("anyOf", written))
    }

    /// A key that an object of `own` can have, or lack, and so surely not fit `other`.
    fn difference(&self, own: &[Outline<'a>], other: &[Outline<'a>]) -> Result<Option<Value>> {
        let ([own], [other]) = (own, other) else { return Ok(None) };
        let names = || own.parts.iter().flat_map(|part| members(part, "properties")).map(|(name, _)| name.as_str());
        let is_about_objects = own.types == ANY && (names().next().is_some() || !own.required.is_empty());
        if own.types != OBJECT && !is_about_objects {
            return Ok(None);
        }
        if self.are_apart(std::slice::from_ref(own), std::slice::from_ref(other), OBJECT, 0)? {
            return Ok(Some(json!({"type": "object"})));
        }
        let shared = names().filter(|name| other.listing(name).next().is_some());
        if let Some(tag) = self.telling_key(own, other, shared, 0)? {
            return Ok(Some(having(tag)));
        }
        if let Some(name) = other.required.iter().find(|name| !own.required.contains(name)) {
            return Ok(Some(json!({"type": "object", "properties": {*name: false}})));
        }
        Ok(self.telling_key(own, other, names(), 0)?.map(having))
    }

    /// What a value must satisfy to fail the schema under `keyword`.
    pub(super) fn negation(&self, keywords: &'a Keywords, keyword: &str, place: &Place) -> Result<Value> {
        let schema = &keywords[keyword];
        let beside = self.option_outlines(&Value::Bool(true), keywords)?;
        if self.are_apart(&beside, &self.outlines(schema)?, ANY, 0)? {
            return Ok(true.into());
        }
        self.complement(schema, 0)?.ok_or_else(|| {
            self.unsupported(keyword, place, "but with types, constants, bounds and properties: say what is allowed")
        })
    }

    pub(super) fn conditional(&mut self, keywords: &'a Keywords, place: &Place) -> Result<Option<Value>> {
        if !keywords.contains_key("then") && !keywords.contains_key("else") {
            return Ok(None);
        }
        let unmet = self.negation(keywords, "if", place)?;
        let mut part =
            |keyword| self.schema(keywords.get(keyword).unwrap_or(&Value::Bool(true)), &place.under(keyword));
        let branches = vec![all_of(vec![part("if")?, part("then")?]), all_of(vec![unmet, part("else")?])];
        Ok(Some(under("anyOf", branches)))
    }
}

fn having(name: &str) -> Value {
    json!({"type": "object", "required": [name]})
}
