//! The one place where errors and panics become statuses.

use std::ffi::c_char;
use std::sync::Once;

use super::types::{IL_OK, il_error, il_status};
use crate::error::{Result, contain};
use crate::threads::{inside_library, is_inside_library};

/// Runs the body of an export.
pub unsafe fn boundary(error: *mut il_error, body: impl FnOnce() -> Result<()>) -> il_status {
    static FIRST_CALL: Once = Once::new();
    let result = inside_library(|| {
        contain(|| {
            FIRST_CALL.call_once(|| {
                silence_our_panics();
                pin_library();
            });
            body()
        })
    });
    let (status, message) =
        result.as_ref().map_or_else(|error| (error.status() as il_status, error.message()), |()| (IL_OK, ""));
    if !error.is_null() {
        unsafe { error.write_unaligned(il_error { status, message: c_string(message) }) };
    }
    status
}

/// As many whole characters as fit before a NUL.
pub fn c_string<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = [0; N];
    for (byte, source) in bytes.iter_mut().zip(text[..text.floor_char_boundary(N - 1)].bytes()) {
        *byte = source as c_char;
    }
    bytes
}

/// Our panics become errors, so they must not be printed too. In the shared library the hook is private to us. Linked
/// statically, it may be shared with other Rust code, whose panics still reach the hook that was there.
fn silence_our_panics() {
    let previous = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !is_inside_library() {
            previous(panic);
        }
    }));
}

/// Keeps the library mapped after `dlclose`, because threads that called it run its destructors when they exit.
fn pin_library() {
    #[cfg(unix)]
    unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(pin_library as *const _, &mut info) != 0 && libc::dlopen(info.dli_fname, flags).is_null() {
            // We are a part of the executable. Don't leave our failure for the host to find.
            libc::dlerror();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::ffi::types::IL_ERR_INTERNAL;

    #[test]
    fn a_panic_becomes_a_status_with_a_message_cut_at_a_character() {
        let mut error = il_error { status: 0, message: [1; 1020] };
        let status = unsafe { boundary(&mut error, || panic!("planted {}", "é".repeat(2000))) };
        assert_eq!((status, error.status), (IL_ERR_INTERNAL, IL_ERR_INTERNAL));
        let message = CStr::from_bytes_until_nul(bytemuck::cast_slice(&error.message)).unwrap().to_str().unwrap();
        assert!(message.contains("planted éé") && message.ends_with('é'));
    }
}
