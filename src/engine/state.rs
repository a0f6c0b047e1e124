//! What a session holds, and the lease under which one job at a time may change it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::model::LoadedModel;
use crate::cache::Sequence;
use crate::error::{Result, ensure};
use crate::text::Message;

/// A value: a snapshot or a fork is a clone of it.
#[derive(Clone, Default)]
pub(super) struct State {
    pub sequence: Sequence,
    pub transcript: Transcript,
}

pub(super) struct SessionCore {
    pub model: Arc<LoadedModel>,
    pub context: usize,
    committed: Mutex<Committed>,
}

struct Committed {
    state: State,
    is_leased: bool,
}

impl SessionCore {
    pub fn new(model: Arc<LoadedModel>, context: usize, state: State) -> Self {
        Self { model, context, committed: Mutex::new(Committed { state, is_leased: false }) }
    }

    /// Looks at the state as it was last committed. This works during a job.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.committed.lock().state)
    }

    pub fn lease(self: &Arc<Self>) -> Result<Lease> {
        let mut committed = self.committed.lock();
        ensure!(
            !committed.is_leased,
            Busy,
            "the session is running another job: wait for it, cancel it, or fork the session"
        );
        committed.is_leased = true;
        Ok(Lease { session: self.clone(), state: committed.state.clone() })
    }
}

/// A job's own copy of a session's state. The session sees none of it until it is committed, so a job that fails or
/// is cancelled has nothing to undo. Dropping the lease frees the session.
pub(super) struct Lease {
    pub session: Arc<SessionCore>,
    pub state: State,
}

impl Lease {
    pub fn commit(&self) {
        let state = self.state.clone();
        // The old state is dropped after the lock is.
        let _old = std::mem::replace(&mut self.session.committed.lock().state, state);
    }

    /// Commits the transcript, but not the tokens.
    pub fn commit_transcript(&self) {
        self.session.committed.lock().state.transcript = self.state.transcript.clone();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.session.committed.lock().is_leased = false;
    }
}

/// The messages of a chat, each with the length that the session had once it held that message.
#[derive(Clone, Default)]
pub(super) struct Transcript(Vec<(Arc<Message>, usize)>);

impl Transcript {
    pub fn messages(&self) -> Vec<Message> {
        self.0.iter().map(|(message, _)| Message::clone(message)).collect()
    }

    /// Becomes `messages`, which take `len` tokens.
    pub fn replace(&mut self, messages: Vec<Message>, len: usize) {
        let common = self.0.iter().zip(&messages).take_while(|((old, _), new)| **old == **new).count();
        self.0.truncate(common);
        self.0.iter_mut().for_each(|(_, end)| *end = len.min(*end));
        self.0.extend(messages.into_iter().skip(common).map(|message| (Arc::new(message), len)));
    }

    /// Keeps the messages that were complete at `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.0.retain(|&(_, end)| end <= len);
    }

    /// Whether a session of `len` tokens ends with a reply.
    pub fn ends_with_reply(&self, len: usize) -> bool {
        self.0.last().is_some_and(|(message, end)| *end == len && message["role"] == "assistant")
    }

    pub fn begin_reply(&mut self, len: usize) {
        self.0.push((Arc::new(message("assistant", "")), len));
    }

    /// Adds to the last message, which now ends at `len` tokens.
    pub fn extend_reply(&mut self, text: &str, len: usize) {
        let Some((message, end)) = self.0.last_mut() else { return };
        if let Some(serde_json::Value::String(content)) = Arc::make_mut(message).get_mut("content") {
            content.push_str(text);
        }
        *end = len;
    }
}

pub(super) fn message(role: &str, content: &str) -> Message {
    Message::from_iter([("role".into(), role.into()), ("content".into(), content.into())])
}
