//! Between text and tokens: the tokenizer, chat templates, and clean streams.

mod chat;
mod stream;
mod tokenizer;

pub use chat::{ChatTemplate, Message, parse_messages};
pub use stream::{ReplyText, StopStrings};
pub use tokenizer::Tokenizer;

use crate::error::{Result, ensure};

/// The longest text in one piece: some four million tokens. Tokenising takes about 100 times a text's size.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

pub fn check_length(what: &str, bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_TEXT_BYTES,
        InvalidArgument,
        "{what} has {bytes} bytes, and the limit is {MAX_TEXT_BYTES}: split it"
    );
    Ok(())
}
