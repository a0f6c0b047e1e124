//! Choosing a template's format of calls by round trip: it renders a call, which an entry must read back exactly.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::notation::{Notation, Syntax};
use super::table::ENTRIES;
use super::{CallFormat, Tool};
use crate::text::formats::Prober;
use crate::text::python::dumps;

const NAME: &str = "probe_tool";
const WORD: &str = "probe word";

/// With an argument of each kind.
pub fn probe_tools() -> Value {
    let property = |kind: &str| json!({"type": kind, "description": "A value."});
    let mut properties = json!({
        "text": property("string"),
        "count": property("integer"),
        "flag": property("boolean"),
        "list": property("array"),
        "map": property("object"),
    });
    properties["list"]["items"] = property("string");
    properties["map"]["properties"] = json!({"key": property("integer")});
    let parameters = json!({"type": "object", "properties": properties, "required": ["text"]});
    json!([{"type": "function", "function": {"name": NAME, "description": "A tool.", "parameters": parameters}}])
}

/// Two calls, with the ids that `format` would give them.
pub fn probe_calls(format: CallFormat) -> Vec<Value> {
    let first = json!({"text": WORD, "count": 7, "flag": true, "list": ["a", "b"], "map": {"key": 1}});
    let call = |(index, arguments): (usize, Value)| {
        let code = format!("probecal{index}");
        let is_counted = format.entry.id.is_some_and(|id| id.contains("$index"));
        let id = format.id(NAME, &index.to_string()).filter(|_| is_counted).unwrap_or(code);
        json!({"id": id, "type": "function", "function": {"name": NAME, "arguments": arguments}})
    };
    [first, json!({"text": "other"})].into_iter().enumerate().map(call).collect()
}

impl CallFormat {
    /// For a template that takes `tools`.
    pub(in crate::text) fn detect(source: &str, prober: &Prober) -> Option<Self> {
        let tools = [Tool::read((0, &probe_tools()[0])).ok()?];
        let mut rendered = HashMap::new();
        for count in [2, 1] {
            for entry in ENTRIES.iter().filter(|entry| count == 1 || entry.between.is_some()) {
                let mut variants = Self::variants(entry).peekable();
                let calls = &probe_calls(*variants.peek()?)[..count];
                let turn = rendered.entry((count, calls[0]["id"].to_string())).or_insert_with(|| render(prober, calls));
                let Some(text) = turn.as_ref().and_then(|turn| prober.reply_from(turn, entry.opening)) else {
                    continue;
                };
                if let Some(mut format) = variants.find(|format| format.reads_back(text, calls, &tools)) {
                    format.is_single = count == 1;
                    format.notation = notation_in(text);
                    return Some(format);
                }
            }
        }
        // Only where no round trip is possible may the source speak for itself.
        rendered.values().all(Option::is_none).then(|| Self::from_signs(source))?
    }

    fn reads_back(self, text: &str, calls: &[Value], tools: &[Tool]) -> bool {
        let is_same = |(read, given): (&Value, &Value)| {
            read["function"] == given["function"] && read.get("id").is_none_or(|id| *id == given["id"])
        };
        self.read(text, tools).is_ok_and(|read| {
            read.is_closed && read.calls.len() == calls.len() && read.calls.iter().zip(calls).all(is_same)
        })
    }
}

/// `None` if the template shows no calls, in any shape of message.
fn render(prober: &Prober, calls: &[Value]) -> Option<String> {
    let mut as_text = calls.to_vec();
    for call in &mut as_text {
        call["function"]["arguments"] = dumps(&call["function"]["arguments"]).into();
    }
    let shapes = [calls, &as_text].into_iter().flat_map(|calls| {
        [json!(""), Value::Null].map(|content| json!({"role": "assistant", "content": content, "tool_calls": calls}))
    });
    shapes.filter_map(|message| prober.turn(message)).find(|turn| turn.contains(WORD) || turn.contains(NAME))
}

/// How the first probe call's values are written in `text`.
fn notation_in(text: &str) -> Notation {
    let python_if = |sign: &str| if text.contains(sign) { Syntax::Python } else { Syntax::Json };
    Notation {
        strings: python_if(&format!("'{WORD}'")),
        constants: Some(python_if("True")),
        lists: python_if("['a'"),
        objects: python_if("{'key'"),
    }
}
