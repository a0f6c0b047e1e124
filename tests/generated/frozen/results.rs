//! The keys and types of the JSON that programs read: jobs' results, and the output of `il`.

use inlay::options::*;
use inlay::{Job, Runtime};
use serde_json::Value;

use super::{Facts, il};
use crate::in_repository;

/// A list is described by its first item.
fn describe(subject: String, value: &Value, facts: &mut Facts) {
    let sort = match value {
        Value::Null => return,
        Value::Bool(_) => "flag",
        Value::Number(_) => "number",
        Value::String(_) => "text",
        Value::Array(items) => {
            items.iter().take(1).for_each(|item| describe(format!("{subject}[]"), item, facts));
            "list"
        }
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| describe(format!("{subject}.{key}"), field, facts));
            "object"
        }
    };
    facts.insert(subject, sort.into());
}

fn fixture(name: &str) -> String {
    in_repository("tests/data").join(name).display().to_string()
}

fn job_results() -> inlay::Result<Vec<(&'static str, String)>> {
    let runtime = Runtime::new(&RuntimeOptions::default().backend(Backend::Cpu))?;
    let load = |name| runtime.load(fixture(name), &Default::default());
    let session = load("tiny-llama")?.session(&Default::default())?;
    let result = |job: Job| job.wait(None).and_then(|_| job.result());
    let sampled = GenerateOptions::default().sampling(SampleOptions::default().seed(1)).ignore_eos(true);
    let calling = GenerateOptions::default().tools(r#"[{"name": "f"}]"#).tool_choice("f");
    let snapshot = session.snapshot(&Default::default())?;
    Ok(vec![
        ("generate", result(session.say("user", "Hi", &sampled.max_tokens(2).logprobs(1))?)?),
        ("choices", result(session.generate(&GenerateOptions::default().choices(["a", "b"]))?)?),
        ("decode", result(session.decode_async(&[5, 6], &Default::default())?)?),
        ("rewind", result(session.rewind_async(1, &Default::default())?)?),
        ("restore", result(session.restore_async(&snapshot, &Default::default())?)?),
        ("call", result(session.say("user", "Hi", &calling)?)?),
        ("verify", result(session.verify_async(&[5, 6], None, &Default::default())?)?),
        ("embed", result(load("tiny-bert")?.embed_async(&["Hi"], &Default::default())?)?),
        ("embed_tokens", result(load("tiny-bert")?.embed_tokens_async(&["Hi"], &Default::default())?)?),
        ("rerank", result(load("rerankers/bert")?.rerank_async("Hi", &["Ho"], &Default::default())?)?),
        ("speak", result(load("speech")?.speak("Hi", &SpeakOptions::default().max_frames(1))?)?),
    ])
}

pub fn facts() -> Facts {
    let mut facts = Facts::new();
    for (job, json) in job_results().unwrap() {
        describe(format!("result {job}"), &json.parse().unwrap(), &mut facts);
    }
    for (command, model, arguments) in [
        ("run", "tiny-llama", &["--backend=cpu", "--max-tokens=2", "--seed=1", "--ignore-eos", "Hi"][..]),
        ("embed", "tiny-bert", &["--backend=cpu", "Hi"]),
        ("rerank", "rerankers/bert", &["--backend=cpu", "Hi", "Ho"]),
        ("plan", "tiny-llama", &[]),
    ] {
        let json = il(&[&[command, "--json", "-m", &fixture(model)], arguments].concat());
        describe(format!("json il {command}"), &json.parse().unwrap(), &mut facts);
    }
    facts
}
