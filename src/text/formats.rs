//! Finding out from a model's template how it writes tool calls and reasoning.

use super::reply::THINK_END;
use super::{CallFormat, Message, Tokenizer};

pub struct Formats {
    /// `None` if the model writes tool calls in a way that we can't read.
    pub calls: Option<CallFormat>,
    /// Whether the model may reason before it answers.
    pub thinks: bool,
}

impl Formats {
    /// `source` is the template for chats with tools. `render` runs it untouched on the variables `messages`, `tools`,
    /// `add_generation_prompt` and any further arguments, and gives `None` if it refuses them.
    pub fn detect(source: &str, tokenizer: &Tokenizer, _render: impl Fn(Message) -> Option<String>) -> Self {
        Self {
            calls: CallFormat::of(source),
            thinks: source.contains(THINK_END) || tokenizer.added_tokens().any(|(token, _)| token == THINK_END),
        }
    }

    /// Whether the template knows no tools, so that they are described to the model in plain messages.
    pub fn describes_tools(&self) -> bool {
        self.calls == Some(CallFormat::Described)
    }
}
