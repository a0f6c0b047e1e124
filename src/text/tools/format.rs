//! The ways in which models write tool calls.

use serde_json::Value;

use super::{Tool, tagged};
use crate::error::Result;
use crate::sample::{Grammar, literal};
use crate::text::tags::uses_variable;

pub const CALL: &str = "<tool_call>";
pub const CALL_END: &str = "</tool_call>";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallFormat {
    /// Hermes, Qwen2.5 and Qwen3: `<tool_call>\n{"name": "f", "arguments": {…}}\n</tool_call>` for each call.
    Hermes,
    /// Qwen3.5: `<tool_call>\n<function=f>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>` for each.
    Tagged,
    /// Llama 3: the whole reply is `{"name": "f", "parameters": {…}}`.
    Llama,
    /// For a template that knows no tools, what we ask for: `<tool_call>[{"name": "f", "arguments": {…}}]</tool_call>`.
    Described,
}

impl CallFormat {
    /// A template shows the format in what it tells the model, or in how it writes earlier calls.
    pub fn of(template: &str) -> Option<Self> {
        let has = |text| template.contains(text);
        if !uses_variable(template, "tools") {
            Some(Self::Described)
        } else if has(CALL) && has("<function=") && has("<parameter=") {
            Some(Self::Tagged)
        } else if has(CALL) && has("arguments") && !has("<arg_key>") {
            Some(Self::Hermes)
        } else {
            (has("ipython") && has(r#""parameters": "#)).then_some(Self::Llama)
        }
    }

    /// The text that begins a reply's calls.
    pub(in crate::text) fn opening(self) -> &'static str {
        if self == Self::Llama { "{" } else { CALL }
    }

    pub(in crate::text) fn may_follow_text(self) -> bool {
        self != Self::Llama
    }

    /// The expression for what follows the opening, given the one for a single call.
    pub(super) fn calls(self, call: &str, several: bool) -> String {
        let (before, between, after) = match self {
            Self::Hermes | Self::Tagged => ("\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"),
            Self::Described => ("[", ", ", "]</tool_call>"),
            Self::Llama => return call.into(),
        };
        // Where `between` begins with `after`, they share that token of the lexer, or it would read past the end.
        let (closing, between, after) =
            between.strip_prefix(after).map_or(("", between, after), |rest| (after, rest, ""));
        let [before, closing, between, after] = [before, closing, between, after].map(literal);
        let more = if several { format!("({between} {call} {closing})*") } else { String::new() };
        format!("{before} {call} {closing} {more} {after}")
    }

    pub(super) fn call(self, tool: &Tool, grammar: &mut Grammar) -> Result<String> {
        let head = match self {
            Self::Tagged => return tagged::call(tool, grammar),
            Self::Llama => format!(r#""name": "{}", "parameters": "#, tool.name),
            Self::Hermes | Self::Described => format!(r#"{{"name": "{}", "arguments": "#, tool.name),
        };
        Ok(format!(r#"{} {} "}}""#, literal(&head), grammar.json(tool.parameters.clone(), &tool.owner())?))
    }

    /// The name and the arguments of each whole call, in text that follows the grammar.
    pub(super) fn parse(self, mut text: &str, tools: &[Tool]) -> serde_json::Result<Vec<(Value, Value)>> {
        if self == Self::Tagged {
            return tagged::parse(text, tools);
        }
        let (mut calls, key) = (Vec::new(), if self == Self::Llama { "parameters" } else { "arguments" });
        while let Some(start) = text.find('{') {
            let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
            match values.next() {
                Some(Ok(mut call)) => calls.push((call["name"].take(), call[key].take())),
                Some(Err(cause)) if !cause.is_eof() => return Err(cause),
                _ => break,
            }
            text = &text[start + values.byte_offset()..];
        }
        Ok(calls)
    }
}
