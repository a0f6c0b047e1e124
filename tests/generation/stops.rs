//! Stop strings that spell control tokens.

use crate::common::*;
use crate::fixtures::*;
use crate::formats::{Family, preferring};

#[test]
fn a_stop_may_spell_a_control_token_which_never_shows() {
    let runtime = cpu();
    let model = Family::named("mistral").load(&runtime, Markup::Special);
    let script = ["A", "B", "[ARGS]", "C", "D"];
    for (stops, text, reason) in [
        (&["[ARGS]"][..], "AB", "stop"),
        (&["B[ARGS]"], "A", "stop"),
        (&["[ARGS]C"], "AB", "stop"),
        (&["B[ARGS]CD"], "A", "stop"),
        (&["B[ARGS]D"], "ABCD", "length"),
        (&["[ARGS]CDE"], "ABCD", "length"),
        (&["BC", "[ARGS]D"], "A", "stop"),
        (&["RGS", "[ARGS]D"], "ABCD", "length"),
    ] {
        let options = scripted(&model, &script).max_tokens(5).stop(stops.iter().copied());
        let result = answer(&model, &options);
        assert_eq!([&result["text"], &result["finish_reason"]], [text, reason], "{stops:?}");
    }

    let twice = answer(&model, &preferring(&model, &["<|im_start|>"]).stop(["<|im_start|><|im_start|>"]));
    assert!(twice["finish_reason"] == "stop" && twice["text"] == "" && twice["tokens"][2].is_null(), "{twice}");
}

#[test]
fn a_stop_may_end_with_the_token_that_ends_the_reply() {
    let runtime = cpu();
    let model = Family::named("mistral").load(&runtime, Markup::Special);
    let result = answer(&model, &preferring(&model, &["A"]).regex("AB").stop(["B<|im_end|>"]));
    assert_eq!([&result["text"], &result["finish_reason"]], ["A", "eos"]);
}
