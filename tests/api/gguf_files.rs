//! GGUF as a container: finding the file, its tokenizer, and its end tokens.
