//! The messages of a session's chat, and how they line up with its tokens.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::tasks::Bookmark;
use crate::text::{Message, Pieces, message};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Transcript {
    /// Each message, with the length that the session had once it held that message.
    turns: Vec<(Arc<Message>, usize)>,
    /// The position from which tokens were appended that belong to no message.
    unlisted: Option<usize>,
    /// The last reply stops short of the end of its reasoning.
    pub is_reasoning: bool,
    /// The generation that made the last tokens, until anything else changes them.
    pub bookmark: Option<Bookmark>,
}

impl Transcript {
    pub fn messages(&self) -> Vec<Message> {
        self.turns.iter().map(|(message, _)| Message::clone(message)).collect()
    }

    /// Messages are checked as they are given, so only a saved transcript can lack one.
    pub fn has_roles(&self) -> bool {
        self.turns.iter().all(|(message, _)| message.get("role").is_some_and(Value::is_string))
    }

    /// Becomes `messages`, which take `len` tokens.
    pub fn replace(&mut self, messages: Vec<Message>, len: usize) {
        let common = self.turns.iter().zip(&messages).take_while(|((old, _), new)| **old == **new).count();
        self.turns.truncate(common);
        (self.unlisted, self.is_reasoning, self.bookmark) = (None, false, None);
        self.turns.iter_mut().for_each(|(_, end)| *end = len.min(*end));
        self.turns.extend(messages.into_iter().skip(common).map(|message| (Arc::new(message), len)));
    }

    /// Keeps the messages that were complete at `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.is_reasoning &= self.turns.last().is_some_and(|&(_, end)| end <= len);
        self.bookmark = None;
        self.turns.retain(|&(_, end)| end <= len);
        self.unlisted.take_if(|&mut position| position >= len);
    }

    pub fn note_unlisted(&mut self, position: usize) {
        self.unlisted.get_or_insert(position);
        self.bookmark = None;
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
    pub fn extend_reply(&mut self, pieces: &Pieces, len: usize) {
        let Some((message, end)) = self.turns.last_mut() else { return };
        for (key, piece) in [("content", &pieces.text), ("reasoning_content", &pieces.reasoning)] {
            if !piece.is_empty() {
                match Arc::make_mut(message).entry(key).or_insert("".into()) {
                    Value::String(text) => text.push_str(piece),
                    Value::Array(parts) => parts.push(serde_json::json!({"type": "text", "text": piece})),
                    other => *other = piece.as_str().into(),
                }
            }
        }
        *end = len;
    }

    pub fn set_tool_calls(&mut self, calls: &[Value]) {
        if let Some((message, _)) = self.turns.last_mut().filter(|_| !calls.is_empty()) {
            Arc::make_mut(message).insert("tool_calls".into(), calls.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Runtime;
    use crate::options::*;

    #[test]
    fn a_generation_resumes_from_a_transcript_that_was_json() {
        let runtime = Runtime::new(&RuntimeOptions::default().backend(Backend::Cpu)).unwrap();
        let model = runtime.load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiny-llama"), &Default::default());
        let kept = model.unwrap().session(&Default::default()).unwrap();
        let options = GenerateOptions::default().regex("[a-z]{60}").sampling(SampleOptions::default().temperature(1.1));
        kept.say("user", "hello", &options.max_tokens(5)).unwrap().wait(None).unwrap();

        let restored = kept.fork(&Default::default()).unwrap();
        let mut lease = restored.core.lease().unwrap();
        lease.state.transcript =
            serde_json::from_str(&serde_json::to_string(&lease.state.transcript).unwrap()).unwrap();
        lease.commit();
        drop(lease);
        for session in [&kept, &restored] {
            session.generate(&GenerateOptions::default().resume(true).max_tokens(99)).unwrap().wait(None).unwrap();
        }
        assert_eq!((restored.tokens(), restored.messages()), (kept.tokens(), kept.messages()));
        assert_eq!(kept.messages().parse::<serde_json::Value>().unwrap()[1]["content"].as_str().unwrap().len(), 60);
    }
}
