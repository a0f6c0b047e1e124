//! Hearing.

use super::arguments::{self, Out};
use super::boundary::boundary;
use super::handles::Handle;
use super::types::*;

/// Starts a job that transcribes `n` samples from -1 to 1, of which one channel has `sample_rate` in a second.
/// il_job_read_text gives the words of each 30 s once they are known, and il_job_result all of them, with their language
/// and times. Silence and noise give no words. Cancelled, the job ends with IL_OK and IL_FINISH_CANCELLED, and keeps the
/// words that it has given.
///
/// Options: `language`, `prompt`, `timestamps`, `translate`, `skip_silence`, `padding_ms`, `max_tokens`, `channels`,
/// `priority`. docs/hearing.md describes them.
///
/// Ownership: release `*out` with il_job_release. The samples are not used after the call.
/// Threading: checks and copies the samples on this thread, and then returns.
/// Errors: IL_ERR_UNSUPPORTED if the model doesn't transcribe; IL_ERR_INVALID_ARGUMENT for no samples, one that is not
/// a number, a rate outside 1000 to 768000, or a language that the model lacks; IL_ERR_CONTEXT_FULL if the prompt doesn't
/// fit; IL_ERR_OUT_OF_MEMORY if the audio doesn't fit `memory_limit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_transcribe(
    model: il_model,
    samples: *const f32,
    n: usize,
    sample_rate: u32,
    options: il_options,
    out: *mut il_job,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            let out = Out::new(out, "out")?;
            let model = model.get()?;
            let job =
                model.transcribe(arguments::slice(samples, n, "samples")?, sample_rate as usize, &options.read()?)?;
            out.set(il_job::register(job, model.owner)?);
            Ok(())
        })
    }
}

/// Starts a voice detector's job, which hears what il_job_push_audio gives it until that is ended, or the job is cancelled.
/// il_job_read_floats gives times in seconds from the first sample: when speech started, when it stopped, when it started
/// again, and so on. With a `transcriber`, il_job_read_text gives a line for each utterance, which is empty if that had
/// no words.
///
/// Options: `transcriber`, `speech_threshold`, `pause_ms`, and those of il_transcribe. docs/hearing.md describes them.
///
/// Ownership: release `*out` with il_job_release.
/// Threading: tokenises any prompt on this thread, and then returns.
/// Errors: IL_ERR_UNSUPPORTED if the model doesn't detect speech; those of il_transcribe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_listen(
    model: il_model,
    sample_rate: u32,
    options: il_options,
    out: *mut il_job,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            let out = Out::new(out, "out")?;
            let model = model.get()?;
            out.set(il_job::register(model.listen(sample_rate as usize, &options.read()?)?, model.owner)?);
            Ok(())
        })
    }
}

/// Gives a job of il_listen `n` more samples from -1 to 1, or none. Unless `is_last` is 0, no more may follow, and the job
/// ends once it has heard them.
///
/// Ownership: the samples are not used after the call.
/// Threading: never waits for work. It takes locks, which others hold only briefly.
/// Errors: IL_ERR_BUSY if more than 30 s of audio would wait to be heard; IL_ERR_INVALID_ARGUMENT for a sample that is not a
/// number, or a job that doesn't listen or has had its last audio; the job's own error, if it failed or was cancelled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_push_audio(
    job: il_job,
    samples: *const f32,
    n: usize,
    is_last: i32,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || job.get()?.feed(arguments::slice(samples, n, "samples")?, is_last != 0)) }
}
