//! What a session holds, and the lease under which one job at a time may change it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::model::LoadedModel;
use super::transcript::Transcript;
use crate::cache::Sequence;
use crate::error::{Result, ensure};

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
