//! The `general.sampling` keys, which stand for generation_config.json.

use serde_json::{Map, Value};

use crate::error::Result;
use crate::load::GenerationConfig;
use crate::load::gguf::Metadata;

/// The file's name for each, and generation_config.json's.
const NUMBERS: [(&str, &str); 5] = [
    ("temp", "temperature"),
    ("top_p", "top_p"),
    ("min_p", "min_p"),
    ("penalty_repeat", "repetition_penalty"),
    ("xtc_probability", "xtc_probability"),
];
const COUNTS: [&str; 2] = ["top_k", "mirostat"];

fn key(name: &str) -> String {
    format!("general.sampling.{name}")
}

/// `None` without any key, because an empty generation_config.json would ask for greedy decoding.
pub fn read(metadata: &Metadata) -> Result<Option<Value>> {
    let mut config = Map::new();
    for (file, folder) in NUMBERS {
        // By way of its shortest spelling, an f32 of 0.6 becomes the f64 of 0.6.
        let number = metadata.get::<f32>(&key(file))?.and_then(|number| number.to_string().parse::<f64>().ok());
        config.extend(number.map(|number| (folder.into(), number.into())));
    }
    for name in COUNTS {
        config.extend(metadata.get::<i32>(&key(name))?.map(|count| (name.into(), count.into())));
    }
    if config.is_empty() {
        return Ok(None);
    }
    let is_greedy = config.get("temperature").and_then(Value::as_f64).is_some_and(|temperature| temperature <= 0.0);
    if is_greedy {
        config.remove("temperature");
    }
    config.insert("do_sample".into(), (!is_greedy).into());
    Ok(Some(config.into()))
}

pub fn write(metadata: &mut Metadata, config: &GenerationConfig) {
    let sampling = &config.sampling;
    let temperature = if config.greedy { Some(0.0) } else { sampling.temperature };
    for ((name, _), number) in
        NUMBERS.iter().zip([temperature, sampling.top_p, sampling.min_p, sampling.repeat_penalty])
    {
        if let Some(number) = number {
            metadata.set(key(name), number as f32);
        }
    }
    if let Some(top_k) = sampling.top_k {
        metadata.set(key("top_k"), i32::try_from(top_k).unwrap_or(i32::MAX));
    }
}
