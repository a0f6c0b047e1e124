//! Reading a reply's tool calls without a JSON parser.

use std::ffi::c_char;

use super::arguments::{self, Buffer, Out};
use super::boundary::boundary;
use super::handles::Handle;
use super::types::*;

/// Gives the number of tool calls that a generation made, once it has ended.
///
/// Threading: never blocks.
/// Errors: IL_ERR_BUSY if the job has not ended; its own error, if it failed; IL_ERR_INVALID_ARGUMENT if it is not a
/// generation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_tool_call_count(job: il_job, out: *mut usize, error: *mut il_error) -> il_status {
    unsafe {
        boundary(error, || {
            Out::new(out, "out")?.set(job.get()?.tool_calls()?.len());
            Ok(())
        })
    }
}

/// Gives the name of the tool that call number `index` is to.
///
/// Threading: never blocks.
/// Errors: those of il_job_tool_call_count; IL_ERR_INVALID_ARGUMENT if there is no such call; IL_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_tool_name(
    job: il_job,
    index: usize,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    error: *mut il_error,
) -> il_status {
    unsafe { boundary(error, || Buffer::new(out, cap, len)?.write_text(job.get()?.tool_call(index)?.name())) }
}

/// Gives one argument of call number `index`: a string as its own text, and any other value as JSON, such as `12` or
/// `true`. `name` is the argument's name, or a JSON Pointer into the arguments such as "/target/x" or "/items/0". An
/// empty one gives them all. `*found` is 0, and the text empty, if the call has no such argument; it may be NULL.
///
/// Threading: never blocks.
/// Errors: those of il_job_tool_name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn il_job_tool_argument(
    job: il_job,
    index: usize,
    name: *const c_char,
    out: *mut c_char,
    cap: usize,
    len: *mut usize,
    found: *mut i32,
    error: *mut il_error,
) -> il_status {
    unsafe {
        boundary(error, || {
            let out = Buffer::new(out, cap, len)?;
            let found = Out::optional(found, "found")?;
            let argument = job.get()?.tool_call(index)?.argument(arguments::c_text(name, "name")?);
            found.inspect(|found| found.set(argument.is_some().into()));
            out.write_text(&argument.unwrap_or_default())
        })
    }
}
