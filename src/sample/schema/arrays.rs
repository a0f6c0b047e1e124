//! The keywords of arrays.

use serde_json::{Value, json};

use super::keywords::{Keywords, allows_all, count, list};
use super::overlap::{ARRAY, listed_values, same, types};
use super::{Definition, Draft, Place, Rewriter};
use crate::error::Result;

/// Each set of them becomes a constant.
const MAX_UNIQUE_VALUES: usize = 8;

/// What may evaluate a value's parts, besides the schema's own keywords.
const APPLICATORS: [&str; 6] = ["$ref", "allOf", "anyOf", "oneOf", "if", "contains"];

impl<'a> Rewriter<'a> {
    pub(super) fn array(&mut self, keywords: &'a Keywords, place: &Place, draft: &mut Draft) -> Result<()> {
        if types(keywords) & ARRAY == 0 {
            return Ok(());
        }
        for keyword in ["minItems", "maxItems"] {
            count(keywords, keyword).inspect(|&length| draft.set(keyword, length));
        }
        let (first, rest): (_, &[&str]) = match (keywords.get("items"), keywords.contains_key("prefixItems")) {
            (Some(Value::Array(_)), true) => {
                return Err(self.unsupported("items", place, "as a list beside `prefixItems`: keep one list"));
            }
            (Some(Value::Array(_)), false) => ("items", &["additionalItems", "unevaluatedItems"]),
            (_, true) => ("prefixItems", &["items", "additionalItems", "unevaluatedItems"]),
            (_, false) => ("prefixItems", &["items", "unevaluatedItems"]),
        };
        if keywords.contains_key(first) {
            draft.set("prefixItems", self.schemas(keywords, first, place)?);
        }
        if let Some((keyword, schema)) = rest.iter().find_map(|&keyword| keywords.get_key_value(keyword)) {
            let is_shared = APPLICATORS.iter().any(|&other| keywords.contains_key(other));
            if keyword == "unevaluatedItems" && is_shared && !allows_all(schema) {
                return Err(self.unsupported(keyword, place, "beside other schemas of the same array: use `items`"));
            }
            draft.set("items", self.schema(schema, &place.under(keyword))?);
        }
        draft.also.extend(self.contains(keywords, place)?);
        if keywords.get("uniqueItems").is_some_and(|unique| unique != false) {
            draft.also.extend(self.unique(keywords, place)?);
        }
        Ok(())
    }

    /// Puts the items that must be there first.
    fn contains(&mut self, keywords: &'a Keywords, place: &Place) -> Result<Option<Value>> {
        let Some(schema) = keywords.get("contains") else { return Ok(None) };
        let least = count(keywords, "minContains").unwrap_or(1);
        if count(keywords, "maxContains").is_some_and(|most| most < count(keywords, "maxItems").unwrap_or(usize::MAX)) {
            return Err(self.unsupported("maxContains", place, "below `maxItems`: remove it"));
        }
        if least == 0 {
            return Ok(None);
        }
        self.spend(least.saturating_mul(super::STEPS_OF_SUBSCHEMA))?;
        let place = place.under("contains");
        let item = self.refer_to(Definition { path: place.path.clone(), schema, also: Vec::new() }, &place);
        Ok(Some(json!({"prefixItems": vec![item; least], "minItems": least})))
    }

    /// A grammar can't remember what it has written. But it can list every set of a few values, each in one order.
    fn unique(&self, keywords: &'a Keywords, place: &Place) -> Result<Option<Value>> {
        if count(keywords, "maxItems").is_some_and(|most| most <= 1) {
            return Ok(None);
        }
        let items = keywords.get("items").filter(|_| list(keywords, "prefixItems").is_empty());
        let listed = items.map(|items| self.outlines(items)).transpose()?.and_then(|ways| listed_values(&ways));
        let Some(listed) = listed.filter(|values| values.len() <= MAX_UNIQUE_VALUES) else {
            let cure = format!("unless `items` is an `enum` of up to {MAX_UNIQUE_VALUES} values: remove it");
            return Err(self.unsupported("uniqueItems", place, &cure));
        };
        let mut sets = vec![Vec::new()];
        for (index, value) in listed.iter().enumerate() {
            if !listed[..index].iter().any(|earlier| same(earlier, value)) {
                self.spend(sets.len() * (2 * value.to_string().len() + super::STEPS_OF_SUBSCHEMA))?;
                sets.extend(sets.clone().into_iter().map(|set| [set, vec![value]].concat()));
            }
        }
        let others = json!({"type": ["null", "boolean", "number", "string", "object"]});
        Ok(Some(json!({"anyOf": [{"enum": sets}, others]})))
    }
}
