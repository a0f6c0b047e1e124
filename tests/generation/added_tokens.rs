//! Tokens that a folder declares outside tokenizer.json.

use inlay::options::*;
use inlay::{Status, Token};
use serde_json::json;

use crate::common::*;
use crate::fixtures::*;
use crate::support::data;

#[test]
fn added_tokens_are_those_of_transformers_in_a_folder_and_in_its_gguf_file() {
    let runtime = cpu();
    let reference = read_json(&data("added-tokens.json"));
    let mut tokenizer = read_json(&data("tiny-llama/tokenizer.json"));
    let whole = tokenizer["model"]["vocab"].as_object().unwrap().len() as Token;
    (field(&reference, "size")..whole).for_each(|id| drop_last_merge(&mut tokenizer, id));
    let bare = TokenizeOptions::default().add_special(false).parse_special(true);
    for (name, case) in reference["cases"].as_object().unwrap() {
        let mut folder =
            with_template(&field::<String>(&reference, "template")).write("tokenizer.json", tokenizer.to_string());
        for (file, keys) in case["files"].as_object().unwrap() {
            let is_there = folder.0.path().join(file).exists();
            folder = if is_there { folder.set(file, keys.clone()) } else { folder.write(file, keys.to_string()) };
        }
        let file = folder.0.path().join("model.gguf");
        inlay::quantize(folder.0.path(), &file, None, &QuantizeOptions::default().weights(Weights::F32), |_| true)
            .unwrap();
        for model in [folder.load(&runtime).unwrap(), runtime.load(&file, &exact()).unwrap()] {
            let ids = model.tokenize(&field::<String>(&reference, "text"), &bare).unwrap();
            assert_eq!(ids, field::<Vec<Token>>(case, "ids"), "{name}");
            let plain = model.detokenize(&ids, &DetokenizeOptions::default().skip_special(true)).unwrap();
            assert_eq!(plain, case["plain"], "{name}");
            let prompt = model.chat_render(r#"[{"role": "user", "content": "hello"}]"#, &Default::default()).unwrap();
            assert_eq!(prompt, case["prompt"], "{name}");
        }
    }
}

#[test]
fn a_declared_control_token_stays_text_unless_asked_for() {
    let runtime = cpu();
    let declaring = |keys| Scratch::of("tiny-llama").set("tokenizer_config.json", keys).load(&runtime);
    let model = declaring(json!({"additional_special_tokens": ["<|npc|>"]})).unwrap();
    let plain = TokenizeOptions::default();
    assert_eq!(model.tokenize("<|npc|>", &plain).unwrap(), tiny_llama(&runtime).tokenize("<|npc|>", &plain).unwrap());

    let damaged = declaring(json!({"added_tokens_decoder": {"x": {"content": "a"}}}));
    assert_refused(damaged.and_then(|model| model.tokenize("a", &plain)), Status::BadModel, "`added_tokens_decoder`");
}
