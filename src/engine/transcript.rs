//! The messages of a session's chat, and how they line up with its tokens.

use std::sync::Arc;

use crate::text::Message;

#[derive(Clone, Default)]
pub(super) struct Transcript {
    /// Each message, with the length that the session had once it held that message.
    turns: Vec<(Arc<Message>, usize)>,
    /// The position from which tokens were appended that belong to no message.
    unlisted: Option<usize>,
}

impl Transcript {
    pub fn messages(&self) -> Vec<Message> {
        self.turns.iter().map(|(message, _)| Message::clone(message)).collect()
    }

    /// Becomes `messages`, which take `len` tokens.
    pub fn replace(&mut self, messages: Vec<Message>, len: usize) {
        let common = self.turns.iter().zip(&messages).take_while(|((old, _), new)| **old == **new).count();
        self.turns.truncate(common);
        self.unlisted = None;
        self.turns.iter_mut().for_each(|(_, end)| *end = len.min(*end));
        self.turns.extend(messages.into_iter().skip(common).map(|message| (Arc::new(message), len)));
    }

    /// Keeps the messages that were complete at `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.turns.retain(|&(_, end)| end <= len);
        self.unlisted.take_if(|&mut position| position >= len);
    }

    pub fn note_unlisted(&mut self, position: usize) {
        self.unlisted.get_or_insert(position);
    }

    pub fn first_unlisted(&self) -> Option<usize> {
        self.unlisted
    }

    /// Whether a session of `len` tokens ends with a reply.
    pub fn ends_with_reply(&self, len: usize) -> bool {
        self.turns.last().is_some_and(|(message, end)| *end == len && message["role"] == "assistant")
    }

    pub fn begin_reply(&mut self, len: usize) {
        self.turns.push((Arc::new(message("assistant", "")), len));
    }

    /// Adds to the last message, which now ends at `len` tokens.
    pub fn extend_reply(&mut self, text: &str, len: usize) {
        let Some((message, end)) = self.turns.last_mut() else { return };
        if let Some(serde_json::Value::String(content)) = Arc::make_mut(message).get_mut("content") {
            content.push_str(text);
        }
        *end = len;
    }
}

pub(super) fn message(role: &str, content: &str) -> Message {
    Message::from_iter([("role".into(), role.into()), ("content".into(), content.into())])
}
