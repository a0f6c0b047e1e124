// Editing a chat, and reading a reply's calls.

#pragma once

#include "harness.hpp"

TEST(a_chat_is_edited) {
    Fixture fixture;
    Session session = fixture.llama.session(SessionOptions().temperature(0)).value();
    OK(session.say("system", "Be brief.", GenerateOptions().reply(false)));
    CHECK(session.say("user", "Hi", GenerateOptions().regex("né à Paris"))->finish().value() == "né à Paris");
    CHECK(session.message_count().value() == 3);

    OK(session.cut_reply("né"sv.size()));
    OK(session.set_system_prompt("Be kind."));
    std::string edited = R"([{"role":"system","content":"Be kind."},{"role":"user","content":"Hi"},)"
                         R"({"role":"assistant","content":"né"}])";
    CHECK(session.messages_json().value() == edited);
    Snapshot snapshot = session.snapshot().value();

    FAILS(session.cut_reply(4), invalid_argument, "it has 3");
    FAILS(session.undo(4), invalid_argument, "has 3");
    OK(session.undo(1));
    OK(session.set_system_prompt({}));
    CHECK(session.messages_json().value() == R"([{"role":"user","content":"Hi"}])");
    CHECK(fixture.runtime.snapshot_from(snapshot.bytes().value())->messages_json().value() == edited);
}

TEST(a_tool_call_is_read_without_a_parser) {
    Fixture fixture;
    auto with_calls = exact().chat_template(read_file("templates/bare.jinja"));
    Model model = fixture.runtime.load(data("tiny-llama"), with_calls).value();
    Session session = model.session(SessionOptions().tools(R"([{"name": "walk", "parameters": {"type": "object",
        "properties": {"to": {"const": {"x": 3}}, "say": {"const": ""}}, "required": ["to", "say"]}}])")).value();
    Generation reply = session.say("user", "Go.", GenerateOptions().tool_choice("walk")).value();
    FAILS(reply.tool_call_count(), busy, "");
    OK(reply.wait());

    CHECK(reply.tool_call_count().value() == 1 && reply.tool_name(0).value() == "walk");
    CHECK(reply.tool_argument(0, "to").value() == R"({"x":3})" && reply.tool_argument(0, "/to/x").value() == "3");
    CHECK(reply.tool_argument(0, "say").value() == "" && !reply.tool_argument(0, "run").value());
    FAILS(reply.tool_name(1), invalid_argument, "no call 1");
    FAILS(reply.tool_argument(0, "a\0b"sv), invalid_argument, "NUL");
}
