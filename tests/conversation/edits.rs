//! Rewinding and editing a chat, its defaults, and reading calls, all without a JSON parser.

use inlay::Status;
use inlay::options::*;
use serde_json::{Value, json};

use crate::common::*;
use crate::fixtures::*;

fn four_messages() -> [Value; 4] {
    [turn("system", PERSONA), turn("user", "A room"), turn("assistant", "Upstairs"), turn("user", "A meal")]
}

#[test]
fn rewinding_to_the_end_of_any_message_of_a_chat_keeps_the_messages_up_to_there() {
    let runtime = cpu();
    let messages = four_messages();
    for name in TEMPERS {
        let model = tempered(&runtime, name);
        let whole = model.session(&Default::default()).unwrap();
        finish(&whole.chat(&json!(messages).to_string(), &saying("Soup")).unwrap());
        let tokens = whole.tokens();
        let spells = |length, text| model.detokenize(&tokens[..length], &Default::default()).unwrap().contains(text);
        for (text, count) in [("A room", 2), ("Upstairs", 3), ("A meal", 4)] {
            let end = (0..tokens.len()).find(|&length| spells(length, text)).unwrap();
            for (length, kept) in [(end + 1, count), (end, count), (end - 2, count - 1)] {
                let session = whole.fork(&Default::default()).unwrap();
                session.rewind(length, &Default::default()).unwrap();
                // This template has the system prompt in the last turn.
                let kept = if name == "forgetful" && kept == 1 { 0 } else { kept };
                assert_eq!(transcript(&session), messages[..kept], "{name}: {text}");
            }
        }
    }
}

#[test]
fn rewinding_finds_the_messages_after_tools_have_moved_them_all() {
    let runtime = cpu();
    let model = tempered(&runtime, "echoing");
    let session = character(&model, &Default::default());
    say(&session, "user", "A room", &saying("Upstairs"));
    say(&session, "user", "A meal", &saying("Soup").tools(r#"[{"name": "pour_ale"}]"#).tool_choice("none"));
    let tokens = session.tokens();
    let spells = |length| model.detokenize(&tokens[..length], &Default::default()).unwrap().contains("A room");
    session.rewind((0..).find(|&length| spells(length)).unwrap(), &Default::default()).unwrap();
    assert_eq!(transcript(&session), four_messages()[..2]);
}

#[test]
fn after_an_edit_the_chat_goes_on_as_if_it_had_always_been_so() {
    let runtime = cpu();
    let model = tempered(&runtime, "questioning");
    let [system, room, upstairs, meal] = four_messages();
    let soup = turn("assistant", "Crème soup");
    type Edit = fn(&inlay::Session) -> inlay::Result<()>;
    let edits: [(Edit, Value); 6] = [
        (|session| session.undo(2), json!([system, room, upstairs])),
        (|session| session.undo(5), json!([])),
        (
            |session| session.set_system_prompt("Be rude."),
            json!([turn("system", "Be rude."), room, upstairs, meal, soup]),
        ),
        (|session| session.set_system_prompt(""), json!([room, upstairs, meal, soup])),
        (|session| session.cut_reply(3), json!([system, room, upstairs, meal, turn("assistant", "Cr")])),
        (|session| session.cut_reply(0), json!([system, room, upstairs, meal])),
    ];
    for (edit, mut expected) in edits {
        let edited = session(&model, &[]);
        finish(&edited.chat(&json!(four_messages()).to_string(), &saying("Crème soup")).unwrap());
        edit(&edited).unwrap();
        assert_eq!(json!(transcript(&edited)), expected);

        say(&edited, "user", "Thanks", &greedy(5));
        expected.as_array_mut().unwrap().push(turn("user", "Thanks"));
        let fresh = session(&model, &[]);
        finish(&fresh.chat(&expected.to_string(), &greedy(5)).unwrap());
        assert!(edited.tokens() == fresh.tokens() && edited.logits().unwrap() == fresh.logits().unwrap());
    }
}

#[test]
fn an_event_never_takes_the_place_of_a_system_prompt_that_was_removed() {
    let runtime = cpu();
    let session = character(&tempered(&runtime, "questioning"), &Default::default());
    drop(session.say("system", "The bridge fell.", &silent()).unwrap());
    ["", "Smith."].iter().for_each(|persona| session.set_system_prompt(persona).unwrap());
    assert_eq!(transcript(&session), [turn("system", "Smith."), turn("system", "The bridge fell.")]);
}

#[test]
fn an_edit_keeps_the_tools_in_the_prompt_and_a_cut_reply_can_go_on() {
    let runtime = cpu();
    let model = tempered(&runtime, "echoing");
    let session = character(&model, &Default::default());
    say(&session, "user", "Hello", &saying("Good day").tools(r#"[{"name": "pour_ale"}]"#).tool_choice("none"));
    session.cut_reply(4).unwrap();
    assert!(seen(&model, &session).contains("pour_ale") && seen(&model, &session).ends_with("assistant\nGood"));
    assert!(tokens_run(&finish(&session.generate(&saying(" night")).unwrap())) <= 2);
    assert_eq!(transcript(&session)[2], turn("assistant", "Good night"));
}

#[test]
fn an_edit_that_is_refused_changes_nothing() {
    let runtime = manual();
    let model = tempered(&runtime, "echoing");
    let session = character(&model, &SessionOptions::default().context(200));
    assert_refused(session.cut_reply(1), Status::InvalidArgument, "doesn't end with a reply");
    let job = session.say("user", "Hello", &saying("Yes")).unwrap();
    assert_refused(session.undo(1), Status::Busy, "another job");
    finish(&job);

    let before = (session.tokens(), session.messages());
    assert_refused(session.undo(4), Status::InvalidArgument, "has 3");
    assert_refused(session.cut_reply(4), Status::InvalidArgument, "has 3");
    assert_refused(session.set_system_prompt(&PERSONA.repeat(9)), Status::ContextFull, "200");
    assert_eq!((session.tokens(), session.messages()), before);
    session.decode(&[5], &Default::default()).unwrap();
    assert_refused(session.undo(1), Status::InvalidArgument, "belong to no message");
}

#[test]
fn a_sessions_defaults_serve_every_call_that_they_apply_to() {
    let runtime = cpu();
    let model = tempered(&runtime, "echoing");
    let sampling = SampleOptions::default().logit_bias(r#"{"70": 1000}"#);
    let defaults = GenerateOptions::default().sampling(sampling).max_tokens(3).tools(r#"[{"name": "pour_ale"}]"#);
    let parent = model.session(&SessionOptions::default().generation(defaults.tool_choice("none"))).unwrap();
    let fork = parent.fork(&SessionOptions::default().generation(GenerateOptions::default().max_tokens(2))).unwrap();
    let plain = GenerateOptions::default();
    for (session, count) in [(&parent, 3), (&fork, 2)] {
        assert_eq!(say(session, "user", "Hello", &plain)["tokens"], json!(vec![70; count]));
        assert!(seen(&model, session).contains("pour_ale"));
    }
    assert_eq!(say(&parent, "user", "Hello", &plain.clone().max_tokens(1).tools("[]"))["tokens"], json!([70]));
    assert!(!seen(&model, &parent).contains("pour_ale"));
    assert_eq!(finish(&parent.generate(&plain.clone().resume(true).max_tokens(2)).unwrap())["tokens"], json!([70]));
    assert_eq!(finish(&parent.generate(&plain).unwrap())["tokens"], json!([70, 70, 70]));
    assert_eq!(parent.sample(&Default::default()).unwrap(), 70);
    assert_eq!(parent.verify(&[70, 70], None, &Default::default()).unwrap().last, 1);
    assert_eq!(say(&fork, "user", "Ale?", &plain.choices(["Yes", "No"]))["choices"][1]["text"], "No");

    let with = |defaults| model.session(&SessionOptions::default().generation(defaults));
    assert_refused(
        with(GenerateOptions::default().regex("a")),
        Status::InvalidArgument,
        "`regex` is for a single call",
    );
    assert_refused(with(GenerateOptions::default().tools("{")), Status::InvalidArgument, "`tools`");
}

#[test]
fn a_call_is_read_by_its_name_and_its_arguments() {
    let runtime = cpu();
    let session = tempered(&runtime, "echoing").session(&Default::default()).unwrap();
    let properties = json!({"who": {"const": "Zoë \"Z\""}, "count": {"const": 2}, "to": {"const": {"x": [1.5]}}});
    let parameters = json!({"properties": properties, "required": ["who", "count", "to"]});
    let tools = json!([{"name": "give", "parameters": parameters}]).to_string();
    let job = session.say("user", "Give", &GenerateOptions::default().tools(tools).tool_choice("give")).unwrap();
    finish(&job);
    let [call] = &job.tool_calls().unwrap()[..] else { panic!("expected one call") };
    assert_eq!(call.name(), "give");
    let arguments = ["who", "count", "to", "/to/x/0", "price"].map(|name| call.argument(name));
    let expected = [Some("Zoë \"Z\""), Some("2"), Some(r#"{"x":[1.5]}"#), Some("1.5"), None];
    assert_eq!(arguments.each_ref().map(Option::as_deref), expected);
}
