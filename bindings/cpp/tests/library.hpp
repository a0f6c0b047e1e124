// The library, runtimes, models and options.

#pragma once

#include "harness.hpp"

TEST(the_library_describes_itself) {
    CHECK(version() == std::string(il_version()) && abi_version() == IL_ABI_VERSION);
    CHECK(to_string(Backend::auto_) == "auto"sv && to_string(Weights::q4_k_m) == "q4_k_m"sv);
}

TEST(a_model_describes_itself) {
    Fixture fixture;
    ModelInfo info = fixture.llama.info().value();
    CHECK(info.is_decoder && info.vocab_size == 401 && info.hidden_size == 96 && info.layers == 2);
    CHECK(info.context == 1024 && info.labels == 0 && info.backend == Backend::cpu && info.architecture == "llama");

    char start[4];
    std::string log(fixture.runtime.read_log_into(start).value());
    log += fixture.runtime.read_log().value();
    CHECK(!info.device.empty() && has(log, info.device) && fixture.runtime.read_log().value().empty());
    CHECK(fixture.load("tiny-bert").info()->max_text_tokens == 48);
}

TEST(the_plan_is_what_a_model_takes) {
    auto runtime = Runtime::create(on_cpu(Drive::manual)).value();
    Model model = runtime.load(data("tiny-llama"), ModelOptions().guards(true)).value();
    Plan planned = plan(data("tiny-llama"), Backend::cpu, PlanOptions().guards(true).threads(1)).value();
    CHECK(runtime.memory_bytes().value() == planned.weight_bytes + planned.activation_bytes);
    OK(model.warm_up());
    OK(model.warm_up_async(JobOptions().priority(-1))->wait());
    Session session = prompted(model);
    CHECK(model.cache_bytes().value() == 3 * 32 * planned.kv_bytes_per_token);
    OK(model.check_guards());
    FAILS(plan(data("tiny-llama"), Backend::auto_), invalid_argument, "IL_BACKEND_CPU");
}

TEST(an_async_load_gives_its_model_once) {
    Fixture fixture;
    auto loading = fixture.runtime.load_async(data("tiny-llama"), exact()).value();
    FAILS(loading.take(), busy, "");
    CHECK(has_gold_logits(prompted(loading.finish().value())));
    FAILS(loading.take(), invalid_argument, "model");
    FAILS(fixture.runtime.load("no such földer"), io, "no such földer");
}

TEST(text_becomes_tokens_and_back) {
    Fixture fixture;
    const Model &model = fixture.llama;
    auto text = "The ferry doesn't run on Sundays, so we'll walk."sv;
    Tokens bare = gold<Token>("tiny-llama/text.json", "bare_ids", 1);
    CHECK(model.tokenize(text).value() == gold<Token>("tiny-llama/text.json", "ids", 1));
    CHECK(model.detokenize(bare).value() == text && model.detokenize({}).value().empty());
    // These are more than the first guess.
    CHECK(model.tokenize("今日は良い天気ですね。你好世界。안녕하세요").value() ==
          gold<Token>("tiny-llama/text.json", "ids", 3));

    Token tokens[64];
    char characters[64];
    CHECK(copy_of(model.tokenize_into(text, tokens, TokenizeOptions().add_special(false)).value()) == bare);
    CHECK(model.detokenize_into(bare, characters).value() == text);
    FAILS(model.tokenize_into(text, {}), buffer_too_small, "33");
}

TEST(control_tokens_can_be_left_out) {
    Fixture fixture;
    Tokens tokens = fixture.llama.tokenize("Hi").value();
    auto plain = DetokenizeOptions().skip_special(true);
    char characters[16];
    CHECK(fixture.llama.detokenize(tokens).value() == "<s>Hi");
    CHECK(fixture.llama.detokenize(tokens, plain).value() == "Hi");
    CHECK(fixture.llama.detokenize_into(tokens, characters, plain).value() == "Hi");
}

TEST(a_nul_is_kept_in_text_and_refused_elsewhere) {
    Fixture fixture;
    auto tokens = fixture.llama.tokenize("a\0b"sv, TokenizeOptions().add_special(false)).value();
    CHECK(fixture.llama.detokenize(tokens).value() == "a\0b"sv);

    Session session = fixture.llama.session().value();
    FAILS(fixture.runtime.load(data("tiny-llama") + "\0x"s), invalid_argument, "path holds a NUL");
    FAILS(session.say("user\0x"sv, "Hi", greedy(1)), invalid_argument, "role holds a NUL");
    FAILS(session.say("user", "Hi", greedy(1).set("seed\0x"sv, 1).top_k(1)), invalid_argument, "key holds a NUL");
    FAILS(Source::create()->add_range("a\0b"sv, "c", 0, 1), invalid_argument, "name holds a NUL");
    CHECK(session.tokens()->empty());
}

TEST(options_are_values_and_the_last_setting_wins) {
    Fixture fixture;
    auto generated = [&](const GenerateOptions &options) {
        auto reply = prompted(fixture.llama).generate(options).value();
        OK(reply.wait());
        return reply.summary()->generated_tokens;
    };
    const GenerateOptions three = greedy(3);
    GenerateOptions changed = three;
    CHECK(generated(changed.max_tokens(0)) == 0 && generated(three) == 3);
    CHECK(generated(changed.set("max_tokens", 2)) == 2);

    std::string first = fixture.llama.detokenize({continuation()[0]}).value();
    CHECK(generated(changed.stop({first})) == 1 && generated(changed.stop({"never"})) == 2);
    CHECK(generated(changed.set("stop", first)) == 1 && generated(changed.stop({})) == 2);
}

TEST(bad_options_are_refused_by_the_call) {
    FAILS(Runtime::create(RuntimeOptions().set("thraeds", 1)), invalid_argument, "threads");
    FAILS(Runtime::create(RuntimeOptions().set("threads", 1.5)), invalid_argument, "1.5");
    FAILS(Runtime::create(RuntimeOptions().threads(0)), invalid_argument, "threads");
    FAILS(Runtime::create(RuntimeOptions().adapter("\xff").threads(1)), invalid_argument, "UTF-8");
}

TEST(a_lora_adapts_only_its_sessions) {
    Fixture fixture;
    auto folder = data("adapters/tiny-llama");
    auto file = "adapters/tiny-llama/gold.json";
    auto adapted = [&](const Lora &lora, const char *key) {
        Session session = fixture.llama.session(SessionOptions().lora(lora)).value();
        OK(session.decode(gold<Token>(file, "prompt_ids")));
        CHECK(matches(session.logits().value(), gold<float>(file, key), vocab_size));
        return session;
    };
    adapted(fixture.llama.load_lora(folder).value(), "last_logits");
    Lora half = fixture.llama.load_lora_async(folder, LoraOptions().scale(0.5))->finish().value();
    Session plain = adapted(half, "last_logits_half").fork(SessionOptions().lora(Lora())).value();
    OK(plain.rewind(0));
    OK(plain.decode(prompt()));
    CHECK(has_gold_logits(plain));
}
