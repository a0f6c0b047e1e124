//! Tools for a model whose template knows none: they are described to it in plain messages.

use serde_json::{Value, json};

use super::{CALL, CALL_END, Tools};
use crate::text::python::dumps;
use crate::text::{Message, message};

impl Tools {
    /// Adds the tools to the system prompt, and writes calls and their results as the text of ordinary turns.
    pub(in crate::text) fn describe_in(&self, messages: Vec<Message>) -> Vec<Message> {
        let mut plain: Vec<Message> = Vec::new();
        let mut messages = messages.into_iter().peekable();
        let system = messages.next_if(|first| first["role"] == "system").map(|system| content(&system) + "\n\n");
        plain.push(message("system", &(system.unwrap_or_default() + &self.description())));
        while let Some(mut next) = messages.next() {
            if next["role"] == "tool" {
                // Results share one turn, for the templates that want roles to alternate.
                let mut results = vec![content(&next)];
                results.extend(
                    std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")).map(|next| content(&next)),
                );
                next = message("user", &report(&results));
            } else if let Some(Value::Array(calls)) =
                next.shift_remove("tool_calls").filter(|calls| calls[0].is_object())
            {
                let calls = dumps(&calls.iter().map(bare_call).collect());
                next.insert(
                    "content".into(),
                    format!("{}\n{CALL}{calls}{CALL_END}", content(&next)).trim_start().into(),
                );
            }
            plain.push(next);
        }
        plain
    }

    fn description(&self) -> String {
        format!(
            "You can call these functions:\n<tools>{}</tools>\n\n\
             When a function would help, reply with nothing but the calls, in this form:\n\
             {CALL}[{{\"name\": \"function_name\", \"arguments\": {{\"parameter\": \"value\"}}}}]{CALL_END}\n\n\
             The results will be sent to you. Then answer the user in plain words.",
            dumps(&self.definitions)
        )
    }
}

fn report(results: &[String]) -> String {
    let results: Vec<_> = results.iter().map(|result| format!("<tool_response>{result}</tool_response>")).collect();
    format!("{}\nUse this to answer my question in plain words.", results.join("\n"))
}

fn bare_call(call: &Value) -> Value {
    let function = call.get("function").unwrap_or(call);
    // OpenAI's API has the arguments as a text of JSON.
    let parsed = function["arguments"].as_str().and_then(|text| text.parse::<Value>().ok());
    json!({"name": function["name"], "arguments": parsed.as_ref().unwrap_or(&function["arguments"])})
}

fn content(message: &Message) -> String {
    match message.get("content") {
        None => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(parts)) if message["role"] != "tool" => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect()
        }
        Some(other) => dumps(other),
    }
}
