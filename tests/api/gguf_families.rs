//! Each family as GGUF.
