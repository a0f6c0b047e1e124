//! Reading and editing a chat's messages.

use std::ffi::c_char;

use super::arguments::{self, Buffer, Out};
use super::boundary::boundary;
use super::handles::Handle;
use super::types::*;

/// Gives the chat transcript, as JSON that il_chat takes. It has the messages that `overflow` dropped too.
///
/// Threading: never blocks. During a job it sees the last committed token.
/// Errors: IL_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_session_messages(
    session: il_session,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(&session.get()?.messages())) }
}

/// Gives the number of messages in the transcript. A reply counts from its first token.
///
/// Threading: never blocks. During a job it sees the last committed token.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_session_message_count(
    session: il_session,
    out: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            Out::new(out, "out")?.set(session.get()?.message_count());
            Ok(())
        })
    }
}

/// Takes back the last `count` messages. Like the other edits it runs nothing: the session's next job runs the tokens
/// that have changed, and until then it has no logits and no generation to resume.
///
/// Threading: renders and tokenises on this thread, and then returns.
/// Errors: IL_ERR_INVALID_ARGUMENT if the session has fewer messages, or tokens that belong to none; IL_ERR_BUSY if it
/// is running a job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_session_undo(session: il_session, count: usize, error: *mut il_error) -> il_status {
    unsafe { boundary(error, || session.get()?.undo(count)) }
}

/// Replaces the system prompt, or gives the chat one. An empty text removes it. The other messages stay.
///
/// Threading: as il_session_undo.
/// Errors: those of il_say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_session_set_system_prompt(
    session: il_session,
    text: *const c_char,
    n: usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || session.get()?.set_system_prompt(arguments::text(text, n, "text")?)) }
}

/// Cuts the last reply to the first `bytes` of its text, such as those that a player heard before interrupting. Its
/// calls go too. 0 removes the reply, and succeeds if there is none.
///
/// Threading: as il_session_undo.
/// Errors: IL_ERR_INVALID_ARGUMENT if the chat doesn't end with a reply of that many bytes, or the session has tokens
/// that belong to no message; IL_ERR_BUSY if it is running a job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_session_cut_reply(session: il_session, bytes: usize, error: *mut il_error) -> il_status {
    unsafe { boundary(error, || session.get()?.cut_reply(bytes)) }
}

/// Gives a snapshot's chat transcript, as JSON that il_chat takes. It needs no model.
///
/// Threading: never waits for a job. For a snapshot of bytes it checks and parses their header on this thread.
/// Errors: IL_ERR_BAD_SNAPSHOT if the header is damaged; IL_ERR_UNSUPPORTED if it is of a later format;
/// IL_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_snapshot_messages(
    snapshot: il_snapshot,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(&snapshot.get()?.messages()?)) }
}
