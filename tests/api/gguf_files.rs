//! GGUF files and their tokenizers.
