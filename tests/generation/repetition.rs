//! A reply that is stuck ends by itself.

use inlay::options::*;
use inlay::{FinishReason, Model, Runtime, Token};
use serde_json::{Value, json};

use crate::common::*;
use crate::fixtures::*;

/// A model, and options that make it say "a" for ever.
fn stuck(runtime: &Runtime) -> (Model, GenerateOptions) {
    let model = tiny_llama(runtime);
    let token = model.tokenize("a", &TokenizeOptions::default().add_special(false)).unwrap()[0];
    let sampling = SampleOptions::default().temperature(0).logit_bias(json!({token.to_string(): 100}).to_string());
    (model, GenerateOptions::default().sampling(sampling))
}

fn count(result: &Value) -> usize {
    field::<Vec<Token>>(result, "tokens").len()
}

#[test]
fn a_loop_is_ended_unless_the_host_chose_a_length() {
    let runtime = cpu();
    let (model, options) = stuck(&runtime);
    let options = || options.clone();
    for (options, reason) in [
        (options(), "repetition"),
        (options().stop_on_repetition(false), "context_full"),
        (options().ignore_eos(true), "context_full"),
        (options().max_tokens(400), "length"),
        (options().max_tokens(400).stop_on_repetition(true), "repetition"),
        (options().regex("[ab]{400}"), "eos"),
        (options().regex("[ab]*").stop_on_repetition(true), "repetition"),
        (options().regex("(a,){300}").stop_on_repetition(true), "eos"),
    ] {
        assert_eq!(answer(&model, &options)["finish_reason"], reason, "{options:?}");
    }
}

#[test]
fn a_loop_ends_at_the_same_token_with_speculation_and_after_a_save() {
    let runtime = manual();
    let (model, options) = stuck(&runtime);
    for options in [options.clone(), options.regex("([ab]{4};)*").stop_on_repetition(true)] {
        let plain = answer(&model, &options);
        assert_eq!(plain["finish_reason"], "repetition");
        for other in [options.clone().speculate(Speculate::Lookup).draft_adaptive(false), options.clone().logprobs(0)] {
            assert_eq!(answer(&model, &other)["tokens"], plain["tokens"]);
        }

        let chat = session(&model, &[]);
        let job = chat.say("user", "hello", &options).unwrap();
        let mut made = 0;
        while made < 100 {
            job.wait_for_output(None).unwrap();
            made += job.read_tokens().len();
        }
        job.cancel();
        let first = finish(&job);
        assert_eq!(first["finish_reason"], "cancelled");
        let restored = session(&model, &[]);
        let saved = from_bytes(&runtime, &bytes_of(&chat.snapshot(&Default::default()).unwrap()));
        restored.restore(&saved, &Default::default()).unwrap();
        for expected in [count(&plain) - count(&first), 0] {
            let job = restored.generate(&GenerateOptions::default().resume(true)).unwrap();
            assert_eq!(count(&finish(&job)), expected);
            assert_eq!(job.summary().unwrap().finish_reason, FinishReason::Repetition);
        }
    }
}
