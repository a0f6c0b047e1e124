//! A chat's messages, in the form that transformers takes.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::check_length;
use crate::error::{Result, bail, ensure, error};

const MAX_MESSAGES: usize = 10_000;

const EXAMPLE: &str = r#"[{"role": "user", "content": "Hello"}]"#;

/// An object with a `role`, and usually a `content`.
pub type Message = Map<String, Value>;

pub fn message(role: &str, content: &str) -> Message {
    Message::from_iter([("role".into(), role.into()), ("content".into(), content.into())])
}

pub fn parse_messages(json: &str) -> Result<Vec<Message>> {
    check_length("the list of messages", json.len())?;
    let json = json.trim_start_matches('\u{feff}');
    // Counting builds nothing, so a flood is refused far sooner than it could be parsed.
    if let Ok(skipped) = serde_json::from_str::<Vec<IgnoredAny>>(json) {
        check_count(skipped.len())?;
    }
    let mut messages: Vec<Message> = serde_json::from_str(json)
        .map_err(|cause| error!(InvalidArgument, "the messages must be JSON like {EXAMPLE}: {cause}"))?;
    ensure!(!messages.is_empty(), InvalidArgument, "the list of messages is empty: pass at least one, like {EXAMPLE}");
    for (index, message) in messages.iter_mut().enumerate() {
        // Other APIs write null for what is absent, which templates would print as "None".
        message.retain(|_, value| !value.is_null());
        check(message, index)?;
    }
    Ok(messages)
}

pub(super) fn check_count(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_MESSAGES,
        InvalidArgument,
        "the chat has {count} messages, and the limit is {MAX_MESSAGES}: drop the oldest"
    );
    Ok(())
}

fn check(message: &Message, index: usize) -> Result<()> {
    let Some(Value::String(role)) = message.get("role") else {
        bail!(InvalidArgument, "message {index} has no `role` text: write them like {EXAMPLE}")
    };
    let calls = message.get("tool_calls");
    ensure!(calls.is_none_or(Value::is_array), InvalidArgument, "`tool_calls` in message {index} must be a list");
    match message.get("content") {
        Some(Value::String(_)) => {}
        Some(_) if role == "tool" || role == "ipython" => {}
        Some(Value::Array(parts)) => ensure!(
            parts.iter().all(|part| part["type"] == "text" && part["text"].is_string()),
            Unsupported,
            r#"message {index} has a part that is not text: write each like {{"type": "text", "text": "Hello"}}"#
        ),
        None if calls.is_some() => {}
        _ => bail!(InvalidArgument, "message {index} has no `content` text: write them like {EXAMPLE}"),
    }
    Ok(())
}

/// Templates look for a message's reasoning under different names, so transformers gives it under two.
pub(super) fn alias_reasoning(message: &mut Message) {
    let reasoning = ["reasoning_content", "thinking", "reasoning"].iter().find_map(|&key| message.get(key)).cloned();
    if let Some(reasoning) = reasoning {
        let thinking = message.shift_remove("thinking").unwrap_or_else(|| reasoning.clone());
        message.shift_insert(0, "thinking".into(), thinking);
        message.insert("reasoning_content".into(), reasoning);
    }
}
