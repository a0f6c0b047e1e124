//! Quantised safetensors.
