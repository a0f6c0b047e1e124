//! Between text and tokens: the tokenizer, chat templates, tool calls and clean streams.

mod ascii_words;
mod byte_pairs;
mod chat;
mod jinja;
mod mask;
mod messages;
mod pieces;
mod python;
mod reply;
mod spelling;
mod stream;
mod tags;
mod tokenizer;
mod tools;

pub use chat::{ChatTemplate, Prompt};
pub use messages::{Message, message, parse_messages};
pub use reply::{Pieces, Reply, Thinking};
pub use stream::StopStrings;
pub use tokenizer::Tokenizer;
pub use tools::{CallFormat, Tools};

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
