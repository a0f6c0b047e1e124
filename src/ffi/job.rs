//! Jobs.

use std::ffi::c_char;
use std::time::Duration;

use super::arguments::{self, Buffer, Out, Struct};
use super::boundary::boundary;
use super::handles::Handle;
use super::types::*;
use crate::error::Result;
use crate::{FinishReason, Job};

unsafe fn wait(
    job: il_job,
    timeout_ms: i32,
    done: *mut i32,
    how: fn(&Job, Option<Duration>) -> Result<bool>,
) -> Result<()> {
    let done = unsafe { Out::optional(done, "done") }?;
    let timeout = arguments::timeout(timeout_ms)?;
    let ended = how(&*job.get()?, timeout);
    done.inspect(|place| place.set(i32::from(!matches!(ended, Ok(false)))));
    ended.map(drop)
}

/// Waits until the job has ended, or for `timeout_ms`: 0 only polls, and -1 has no limit. `done`, which may be NULL,
/// gets 1 if the job has ended, also with an error.
///
/// Threading: unless the timeout is 0, it may do the work of any job on this thread.
/// Errors: the job's own error, if it failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_wait(job: il_job, timeout_ms: i32, done: *mut i32, error: *mut il_error) -> il_status {
    unsafe { boundary(error, || wait(job, timeout_ms, done, Job::wait)) }
}

/// Like il_job_wait, but also returns when the job has made output or progress since this function last returned. To
/// stream, call it and then read until nothing is left, and repeat until `done`.
///
/// Threading: as il_job_wait.
/// Errors: those of il_job_wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_wait_output(
    job: il_job,
    timeout_ms: i32,
    done: *mut i32,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || wait(job, timeout_ms, done, Job::wait_for_output)) }
}

/// Gives the job's progress, from 0 to 1. It moves with each step. For a generation it follows the
/// prompt, because the reply's length isn't known.
///
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_progress(job: il_job, out: *mut f32, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            Out::new(out, "out")?.set(job.get()?.progress());
            Ok(())
        })
    }
}

/// Reads a generation's stream of text. It never holds a control token, or any part of a stop string that ends the
/// job. A model can generate a NUL, so go by `*len`.
///
/// Ownership: what you have not read stays until the job is released.
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_read_text(
    job: il_job,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(&job.get()?.read_text_up_to(cap))) }
}

/// Reads the reasoning that a thinking model does before its answer. It is no part of the stream of text.
///
/// Ownership: as il_job_read_text.
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_read_reasoning(
    job: il_job,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(&job.get()?.read_reasoning_up_to(cap))) }
}

/// Reads a generation's stream of tokens: every one that was sampled, EOS and stop strings included. A job of
/// il_verify_async has one too, and one of il_speak has its frames' codes.
///
/// Ownership: as il_job_read_text.
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_read_tokens(
    job: il_job,
    out: *mut il_token,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write(&job.get()?.read_tokens_up_to(cap))) }
}

/// Reads a job's stream of numbers: an embedding job's vectors, il_speak's samples, il_listen's times, the
/// log-probability of each token under `logprobs`, or that of each of the `choices`.
///
/// Ownership: as il_job_read_text.
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_read_floats(
    job: il_job,
    out: *mut f32,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write(&job.get()?.read_floats_up_to(cap))) }
}

/// Gives the result of a job that has ended, as a JSON object. A generation's has `text`, `reasoning`, `tool_calls`,
/// `tokens` and `finish_reason` (eos, stop, length, context_full, cancelled or repetition), among the keys that
/// docs/generation.md lists. Under the option `choices` it has the key `choices` in place of those five. Later versions
/// may add keys.
///
/// Threading: never blocks.
/// Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_result(
    job: il_job,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(&job.get()?.result()?)) }
}

/// Tells how a generation, a speech or a transcription that has ended went: the figures of il_job_result, without JSON.
///
/// Threading: never blocks.
/// Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it is not a
/// generation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_summary(job: il_job, out: *mut il_summary, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            let out = Struct::new(out)?;
            let summary = job.get()?.summary()?;
            out.set(il_summary {
                struct_size: out.size,
                finish_reason: match summary.finish_reason {
                    FinishReason::Eos => IL_FINISH_EOS,
                    FinishReason::Stop => IL_FINISH_STOP,
                    FinishReason::Length => IL_FINISH_LENGTH,
                    FinishReason::ContextFull => IL_FINISH_CONTEXT_FULL,
                    FinishReason::Cancelled => IL_FINISH_CANCELLED,
                    FinishReason::Repetition => IL_FINISH_REPETITION,
                },
                prompt_tokens: summary.prompt_tokens as i32,
                reused_tokens: summary.reused_tokens as i32,
                generated_tokens: summary.generated_tokens as i32,
                drafted_tokens: summary.drafted_tokens as i32,
                accepted_tokens: summary.accepted_tokens as i32,
                prompt_ms: summary.prompt_time.as_secs_f32() * 1e3,
                generation_ms: summary.generation_time.as_secs_f32() * 1e3,
            });
            Ok(())
        })
    }
}

/// Takes the model of a load that has ended. It can be taken once.
///
/// Ownership: release `*out` with il_model_release. A model that is never taken goes with its job.
/// Threading: never blocks.
/// Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it has no
/// model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_take_model(job: il_job, out: *mut il_model, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            let out = Out::new(out, "out")?;
            let job = job.get()?;
            out.set(il_model::register(job.take_model()?, job.owner)?);
            Ok(())
        })
    }
}

/// Holds a job where it is until il_job_resume, while others go on. Once it returns, the job commits no more tokens.
/// The job's session stays busy.
///
/// Threading: waits for at most one slice of work.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_pause(job: il_job, error: *mut il_error) -> il_status {
    unsafe { boundary(error, || job.get().map(|job| job.pause())) }
}

/// Undoes any number of calls to il_job_pause.
///
/// Threading: never blocks.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_resume(job: il_job, error: *mut il_error) -> il_status {
    unsafe { boundary(error, || job.get().map(|job| job.resume())) }
}

/// Ends the job, unless it has ended already. Its session is free once this returns.
///
/// Threading: waits at most for the slice of host work that the job is in, and never for a model's step.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_cancel(job: il_job, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            job.get()?.cancel();
            Ok(())
        })
    }
}

/// Cancels the job, and drops its unread output. A trim goes on, and so does a save, which only il_job_cancel stops.
/// Releasing "none" succeeds.
///
/// Ownership: the handle is stale afterwards.
/// Threading: as il_job_cancel.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_release(job: il_job, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            if let Some(job) = job.release()? {
                // A thread that is waiting for the job keeps it from being dropped.
                job.abandon();
            }
            Ok(())
        })
    }
}
