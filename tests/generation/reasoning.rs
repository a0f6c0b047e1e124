//! Each format of reasoning, and its bound.

use inlay::Model;
use inlay::options::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::fixtures::*;
use crate::formats::{Family, MARKUPS, preferring, written};

/// A family, how its reasoning opens, and all that leads from there to the answer.
const CASES: [(&str, &str, &str); 4] = [
    ("gemma", "<|channel>thought", "\n<channel|>"),
    ("mistral", "[THINK]", "[/THINK]"),
    ("harmony", "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("glm", "<think>", "\n</think>"),
];

/// Its prompt opens the reasoning.
fn reasoning_model(runtime: &inlay::Runtime, name: &str, opening: &str, markup: Markup) -> Model {
    let folder = Family::named(name).folder(markup);
    let source = std::fs::read_to_string(folder.0.path().join("chat_template.jinja")).unwrap();
    let opened = format!("{source}{{% if add_generation_prompt and opened %}}{opening}{{% endif %}}");
    folder.write("chat_template.jinja", opened).load(runtime).unwrap()
}

/// Left to itself, the model would say this letter for ever.
fn rambling(model: &Model) -> GenerateOptions {
    preferring(model, &["B"]).template_args(r#"{"opened": true}"#).max_tokens(80)
}

fn whole_text(model: &Model, result: &Value) -> String {
    model.detokenize(&field::<Vec<i32>>(result, "tokens"), &Default::default()).unwrap()
}

#[test]
fn at_its_bound_the_reasoning_is_closed_and_the_answer_follows() {
    let runtime = cpu();
    for (name, opening, bridge) in CASES {
        for markup in MARKUPS {
            let model = reasoning_model(&runtime, name, opening, markup);
            let options = rambling(&model).max_reasoning_tokens(3);
            let free = answer(&model, &options.clone().logprobs(0));
            assert!(whole_text(&model, &free).starts_with(&format!("BBB{bridge}B")), "{name}: {free}");
            assert!(free["reasoning"] == "BBB" && field::<String>(&free, "text").bytes().all(|byte| byte == b'B'));
            assert_eq!(free["logprobs"].as_array().unwrap().len(), free["tokens"].as_array().unwrap().len());

            let held = answer(&model, &options.clone().regex("yes"));
            assert!(held["reasoning"] == "BBB" && held["text"] == "yes" && held["finish_reason"] == "eos", "{held}");
            let called = answer(&model, &options.tools(r#"[{"name": "f"}]"#).tool_choice("f").max_tokens(200));
            assert!(called["reasoning"] == "BBB" && called["tool_calls"][0].is_object(), "{called}");
        }
    }
}

#[test]
fn reasoning_that_the_model_opens_is_read_and_bounded_too() {
    let runtime = cpu();
    for (name, opening, _) in CASES {
        let model = Family::named(name).load(&runtime, Markup::Special);
        let first = Family::named(name).token_that_begins(opening);
        for most in [0, 12] {
            let options = preferring(&model, &["a", first]).regex("Y").max_reasoning_tokens(most);
            let result = answer(&model, &options);
            let reasoning: String = field(&result, "reasoning");
            assert!(written(&model, &result).starts_with(opening) && result["text"] == "Y", "{name}: {result}");
            assert_eq!(reasoning.contains("aaa"), most > 0, "{result}");
        }
    }
}

#[test]
fn a_line_break_that_the_template_has_before_the_reasoning_belongs_to_it() {
    let runtime = cpu();
    let folder = Family::named("glm").folder(Markup::Added);
    let source = std::fs::read_to_string(folder.0.path().join("chat_template.jinja")).unwrap();
    let model =
        folder.write("chat_template.jinja", source.replace("<think>", "{{ '\\n' }}<think>")).load(&runtime).unwrap();
    let options = scripted(&model, &["\n", "<think>", "A", "</think>", "B"]).max_tokens(5);
    for options in [options.clone(), options.tools(r#"[{"name": "f"}]"#)] {
        let result = answer(&model, &options);
        assert_eq!([&result["reasoning"], &result["text"]], ["A", "B"]);
    }
}

#[test]
fn by_default_the_answer_keeps_a_share_of_max_tokens_or_of_the_context() {
    let runtime = cpu();
    let model = reasoning_model(&runtime, "mistral", "[THINK]", Markup::Special);
    let lengths = |result: &Value| ["reasoning", "text"].map(|key| field::<String>(result, key).len());
    let limited = answer(&model, &rambling(&model).max_tokens(21));
    assert_eq!(lengths(&limited), [10, 10]);
    assert_eq!(lengths(&answer(&model, &rambling(&model).max_tokens(21).max_reasoning_tokens(21))), [21, 0]);

    let context = field::<usize>(&limited, "prompt_tokens") + 21;
    let session = model.session(&SessionOptions::default().context(context)).unwrap();
    assert_eq!(lengths(&finish(&session.say("user", "hello", &rambling(&model)).unwrap())), [10, 10]);
}

#[test]
fn the_bound_gives_the_same_tokens_under_speculation_and_across_resumes() {
    let runtime = cpu();
    for (name, opening, _) in CASES {
        for markup in [Markup::Spelled, Markup::Special] {
            let model = reasoning_model(&runtime, name, opening, markup);
            let options = rambling(&model).max_reasoning_tokens(9).regex("B{6}");
            let whole = answer(&model, &options);
            let guessed = answer(&model, &options.clone().speculate(Speculate::Lookup).draft_adaptive(false));
            assert!(guessed["tokens"] == whole["tokens"] && guessed["accepted_tokens"] != 0, "{guessed}");

            let session = session(&model, &[]);
            let mut tokens: Vec<i32> =
                field(&finish(&session.say("user", "hello", &options.max_tokens(1)).unwrap()), "tokens");
            while tokens.len() < whole["tokens"].as_array().unwrap().len() {
                let resume = GenerateOptions::default().resume(true).max_tokens(tokens.len() + 1);
                tokens.extend(field::<Vec<i32>>(&finish(&session.generate(&resume).unwrap()), "tokens"));
            }
            assert_eq!(json!(tokens), whole["tokens"], "{name}");
            if matches!(markup, Markup::Special) {
                let expected = json!({"role": "assistant", "content": "BBBBBB", "reasoning_content": "BBBBBBBBB"});
                let mut reply = transcript(&session)[1].clone();
                reply["reasoning_content"] = field::<String>(&reply, "reasoning_content").trim_end().into();
                assert_eq!(reply, expected);
            }
        }
    }
}

#[test]
fn harmonys_end_closes_the_analysis_and_ends_only_the_answer() {
    let runtime = cpu();
    let family = Family::named("harmony");
    let bare = TokenizeOptions::default().add_special(false).parse_special(true);
    let end = family.load(&runtime, Markup::Special).tokenize("<|end|>", &bare).unwrap()[0];
    let folder = family.folder(Markup::Special).set("generation_config.json", json!({"eos_token_id": [2, end]}));
    let model = folder.load(&runtime).unwrap();
    let options = preferring(&model, &["<|end|>", "a", "<|channel|>"]);
    let result = answer(&model, &options.regex("Y").max_reasoning_tokens(0));
    assert_eq!(
        written(&model, &result),
        "<|channel|>analysis<|message|><|end|><|start|>assistant<|channel|>final<|message|>Y"
    );

    let model = reasoning_model(&runtime, "harmony", "<|channel|>analysis<|message|>", Markup::Special);
    let options = preferring(&model, &["<|end|>"]).template_args(r#"{"opened": true}"#).max_reasoning_tokens(0);
    let result = answer(&model, &options);
    assert_eq!(whole_text(&model, &result), "<|end|><|start|>assistant<|channel|>final<|message|><|end|>");
    assert!(result["finish_reason"] == "eos" && result["text"] == "", "{result}");
}

#[test]
fn a_loop_in_the_reasoning_closes_it_and_the_answer_follows() {
    let runtime = cpu();
    let model = reasoning_model(&runtime, "glm", "<think>", Markup::Special);
    let options = preferring(&model, &["B"]).template_args(r#"{"opened": true}"#).max_tokens(2000);
    let options = options.stop_on_repetition(true).regex("yes");
    let whole = answer(&model, &options);
    assert!(whole["text"] == "yes" && field::<String>(&whole, "reasoning").len() < 300, "{whole}");

    let cut = session(&model, &[]);
    let count = field::<Vec<i32>>(&whole, "tokens").len();
    finish(&cut.say("user", "hello", &options.max_reasoning_tokens(2000).max_tokens(count - 2)).unwrap());
    finish(&cut.generate(&GenerateOptions::default().resume(true).max_tokens(2000)).unwrap());
    assert_eq!(transcript(&cut)[1]["content"], "yes");
}

#[test]
fn choices_are_scored_after_the_header_of_the_answer() {
    let runtime = cpu();
    let model = Family::named("harmony").load(&runtime, Markup::Special);
    let scored = session(&model, &[]);
    finish(&scored.say("user", "hello", &GenerateOptions::default().choices(["yes", "no"])).unwrap());
    assert!(model.detokenize(&scored.tokens(), &Default::default()).unwrap().ends_with("<|channel|>final<|message|>"));
}
