//! A session renders only the end of a long chat if the template is slow, and gets the text of the whole.

use inlay::options::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::common::*;
use crate::fixtures::*;

/// Makes any template slow enough.
const DAWDLE: &str = "{% for _ in range(90 * messages | length) %}{% endfor %}";

/// Templates whose last turns depend on those far before them, or the other way round.
const FAR_SIGHTED: [&str; 5] = [
    "{% for m in messages %}<s>{{ loop.index }} {{ m.role }} {{ m.content }}{% endfor %}",
    "{% for m in messages %}<s>{{ m.role }} {{ m.content }}{% endfor %}\
     {{ 'hush' if add_generation_prompt and 'rare' in messages | map(attribute='content') }}",
    "{% set count = namespace(tool=0) %}{% for m in messages %}<s>{{ m.role }} {{ m.content }}\
     {% if m.role == 'tool' %}{% set count.tool = count.tool + 1 %}{{ count.tool }}{% endif %}{% endfor %}",
    "{% set event = messages | selectattr('role', 'eq', 'system') | list | last %}\
     {% for m in messages %}<s>{{ m.role }} {{ m.content }}{{ '!' if m is sameas event }}{% endfor %}",
    "{% set asked = messages | selectattr('role', 'eq', 'user') | list | last %}\
     {% for m in messages %}<s>{{ tools | tojson if m == asked }}{{ m.role }} {{ m.content }}{% endfor %}",
];

fn opening(turns: usize) -> String {
    let said = (0..turns).flat_map(|index| [turn("user", format!("ask {index}")), turn("assistant", "yes")]);
    json!([turn("system", PERSONA)].into_iter().chain(said).collect::<Vec<_>>()).to_string()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, cases: 2, ..Default::default() })]

    #[test]
    fn each_prompt_is_that_of_the_whole_chat(
        lines in prop::collection::vec((
            prop::sample::select(&["user", "user", "user", "assistant", "assistant", "assistant", "system", "tool"][..]),
            prop_oneof![8 => "[a-z é]{1,6}", 1 => Just("rare".to_owned()), 1 => Just("ask 9".to_owned())],
            prop::bool::weighted(0.7),
        ), 24),
    ) {
        let runtime = manual();
        for template in TEMPERS.map(temper).into_iter().chain(FAR_SIGHTED.map(String::from)) {
            let model = with_template(&runtime, &format!("{DAWDLE}{template}"));
            let plain = GenerateOptions::default().date("2025-03-31").tools(r#"[{"name": "f"}]"#).tool_choice("none");
            let session = model.session(&Default::default()).unwrap();
            drop(session.chat(&opening(70), &plain).unwrap());
            for (role, text, replies) in &lines {
                let options = plain.clone().reply(*replies);
                drop(session.say(role, text, &options).unwrap());
                prop_assert_eq!(seen(&model, &session), model.chat_render(&session.messages(), &options).unwrap());
            }
        }
    }
}

/// The template can't render a chat of more than 150 messages, so only splicing gets past that.
#[test]
fn a_chat_outgrows_what_its_template_can_render_at_once() {
    let runtime = manual();
    let limit = "{% if messages | length > 150 %}{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}{% endif %}";
    let model = with_template(&runtime, &format!("{DAWDLE}{limit}{}", temper("echoing")));
    let session = model.session(&Default::default()).unwrap();
    drop(session.chat(&opening(70), &Default::default()).unwrap());
    (0..20).for_each(|index| drop(session.say("user", &format!("more {index}"), &Default::default()).unwrap()));
    assert!(["ask 0", "ask 35", "more 19"].iter().all(|text| seen(&model, &session).contains(text)));

    let fresh = model.session(&Default::default()).unwrap();
    assert_refused(fresh.chat(&session.messages(), &Default::default()), inlay::Status::InvalidArgument, "steps");
    drop(fresh.chat(&session.messages(), &GenerateOptions::default().overflow(Overflow::DropTurns)).unwrap());
    assert!(seen(&model, &fresh).contains("more 19") && !seen(&model, &fresh).contains("ask 35"));
}
