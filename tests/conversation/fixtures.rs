//! tiny-llama with templates of each temper, and short ways to talk to it.

use inlay::options::*;
use inlay::{Model, Runtime, Session};
use serde_json::{Value, json};

use crate::common::*;
use crate::support::data;

/// The templates of `tests/data/tempers`.
pub const TEMPERS: [&str; 6] = ["echoing", "questioning", "alternating", "forgetful", "dated", "pictorial"];

pub const PERSONA: &str = "You keep an inn by the northern road, and you know each guest by name.";

pub fn with_template(runtime: &Runtime, source: &str) -> Model {
    let folder = Scratch::of("tiny-llama").set("config.json", json!({"max_position_embeddings": 16384}));
    runtime.load(folder.0.path(), &exact().chat_template(source)).unwrap()
}

pub fn temper(name: &str) -> String {
    std::fs::read_to_string(data(&format!("tempers/{name}.jinja"))).unwrap()
}

pub fn tempered(runtime: &Runtime, name: &str) -> Model {
    with_template(runtime, &temper(name))
}

pub fn turn(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

pub fn silent() -> GenerateOptions {
    GenerateOptions::default().reply(false)
}

/// Makes the random weights answer with exactly this text.
pub fn saying(text: &str) -> GenerateOptions {
    GenerateOptions::default().regex(text).max_tokens(40)
}

pub fn say(session: &Session, role: &str, text: &str, options: &GenerateOptions) -> Value {
    finish(&session.say(role, text, options).unwrap())
}

/// A session that has been given a persona, by a host that didn't wait for the job.
pub fn character(model: &Model, options: &SessionOptions) -> Session {
    let session = model.session(options).unwrap();
    drop(session.say("system", PERSONA, &silent()).unwrap());
    session
}

pub fn transcript(session: &Session) -> Vec<Value> {
    serde_json::from_str(&session.messages()).unwrap()
}

/// What the model sees.
pub fn seen(model: &Model, session: &Session) -> String {
    model.detokenize(&session.tokens(), &Default::default()).unwrap()
}

/// The tokens of a job's prompt that went through the model.
pub fn tokens_run(result: &Value) -> usize {
    field::<usize>(result, "prompt_tokens") - field::<usize>(result, "reused_tokens")
}
