//! Embeddings.

use std::ffi::c_char;

use super::arguments::{self, Buffer, Out};
use super::boundary::boundary;
use super::handles::Handle;
use super::types::*;

/// Embeds `count` texts, and writes their vectors end to end. If `lengths` is NULL, each text ends with a NUL.
/// `token_counts`, which may be NULL, gets each text's tokens before truncation. Asking only for the size reads no
/// text.
///
/// Options: `prompt_name`, `normalize`, `pooling`, `dimensions`, `truncate`.
///
/// Threading: blocks until it is done, and may do the work on this thread. Calls from several threads are batched
/// together.
/// Errors: IL_ERR_UNSUPPORTED if the model is not an encoder; IL_ERR_CONTEXT_FULL if a text is too long and
/// `truncate` is 0; IL_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_embed(
    model: il_model,
    texts: *const *const c_char,
    lengths: *const usize,
    count: usize,
    options: il_options,
    out: *mut f32,
    cap: usize,
    len: *mut usize,
    token_counts: *mut i32,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            let (out, model, options) = (Buffer::new(out, cap, len)?, model.get()?, options.read()?);
            if !out.announce(count.saturating_mul(model.embedding_dimensions(&options)?))? {
                return Ok(());
            }
            let embeddings = model.embed(&arguments::texts(texts, lengths, count)?, &options)?;
            if !token_counts.is_null() {
                let counts: Vec<_> = embeddings.token_counts.iter().map(|&count| count as i32).collect();
                Buffer::new(token_counts, count, &mut 0)?.write(&counts)?;
            }
            out.write(&embeddings.values)
        })
    }
}

/// Starts il_embed as a job. il_job_read_floats gives the vectors in order, as they are made, and the job's result
/// has `dimensions` and `token_counts`.
///
/// Ownership: release `*out` with il_job_release.
/// Threading: tokenises on this thread, and then returns.
/// Errors: those of il_embed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_embed_async(
    model: il_model,
    texts: *const *const c_char,
    lengths: *const usize,
    count: usize,
    options: il_options,
    out: *mut il_job,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            let (out, model) = (Out::new(out, "out")?, model.get()?);
            out.set(il_job::register(
                model.embed_async(&arguments::texts(texts, lengths, count)?, &options.read()?)?,
                model.owner,
            )?);
            Ok(())
        })
    }
}
