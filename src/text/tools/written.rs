//! Calls as the text of the assistant's turn, for a template that would leave them out.

use serde_json::Value;

use super::CallFormat;
use crate::text::mask::Masker;
use crate::text::{Message, set_text, text_of};

/// Where a message keeps the calls that its text ends with, until it is masked.
const WRITTEN: &str = " written calls";

impl CallFormat {
    /// Puts `calls` after the message's text, in place of its `tool_calls`.
    pub(in crate::text) fn write_into(self, message: &mut Message, calls: &[Value]) {
        let text = format!("{}\n{}", text_of(message), self.write(calls));
        set_text(message, text.trim_start().into());
        message.shift_remove("tool_calls");
        message.insert(WRITTEN.into(), calls.into());
    }

    /// Masks a message, but for the markers of the calls that were written into it, which are tokens to the model.
    pub(in crate::text) fn mask_message(self, message: &mut Message, masker: &Masker, mask: char) {
        let written = message.get(WRITTEN).and_then(Value::as_array).map(|calls| self.write(calls));
        let before = written.and_then(|written| Some(message.get("content")?.as_str()?.strip_suffix(&written)?.into()));
        let ends_with_calls = before.map(|text| set_text(message, text)).is_some();
        masker.mask_object(message, mask);
        if let Some(Value::Array(calls)) = message.shift_remove(WRITTEN).filter(|_| ends_with_calls) {
            let text = text_of(message).into_owned() + &self.write(&calls);
            set_text(message, text);
        }
    }
}
