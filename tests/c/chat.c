/* A session keeps what it is told, its chat can be edited, and a reply's calls can be read. */

#include "harness.h"

#define MESSAGE(role, content) "{\"role\":\"" role "\",\"content\":\"" content "\"}"
#define BRIEF MESSAGE("system", "Be brief.")
#define KIND MESSAGE("system", "Be kind.")
#define HI MESSAGE("user", "Hi")
/* Its second character has two bytes. */
#define BORN "n\xC3\xA9"

static int has_messages(il_session session, size_t count, const char *expected) {
    char json[1024] = "";
    size_t length, held = 0;
    OK(il_session_messages(session, json, sizeof json - 1, &length, &error));
    OK(il_session_message_count(session, &held, &error));
    return held == count && strcmp(json, expected) == 0;
}

static il_job say(il_session session, const char *role, const char *text, il_options options) {
    il_job job;
    OK(il_say(session, role, text, IL_NUL_TERMINATED, options, &job, &error));
    return job;
}

static il_session with_persona(const char *persona, il_options options) {
    il_session session;
    OK(il_session_create(manual.llama, options, &session, &error));
    OK(il_job_release(say(session, "system", persona, with_int("reply", 0)), &error));
    return session;
}

static void resume(il_session session) {
    il_job job;
    OK(il_generate(session, with_int("resume", 1), &job, &error));
    finish(job);
}

static void a_line_outlasts_its_job_and_is_answered_later(void) {
    il_session plain = with_persona("Be brief.", greedy(4)), cut_off = with_persona("Be brief.", greedy(4));
    il_session restored = prompted(manual.llama, 0);
    il_job job = say(cut_off, "user", "Hi", IL_DEFAULTS);
    il_snapshot snapshot;
    char json[256] = "";
    size_t length;
    State expected;
    OK(il_kv_snapshot(cut_off, IL_DEFAULTS, &snapshot, &error));
    FAILS(il_session_undo(cut_off, 1, &error), IL_ERR_BUSY, "job");
    OK(il_job_release(job, &error));
    OK(il_session_cut_reply(cut_off, 0, &error));
    CHECK(has_messages(cut_off, 2, "[" BRIEF "," HI "]"));
    OK(il_snapshot_messages(snapshot, json, sizeof json - 1, &length, &error));
    CHECK(strcmp(json, "[" BRIEF "," HI "]") == 0);

    finish(say(plain, "user", "Hi", IL_DEFAULTS));
    expected = state_of(plain);
    resume(cut_off);
    CHECK(has_state(cut_off, &expected));
    OK(il_kv_restore(restored, snapshot, IL_DEFAULTS, &error));
    resume(restored);
    CHECK(has_state(restored, &expected));
}

static void an_edited_chat_goes_on_as_if_it_had_been_so(void) {
    il_session session = with_persona("Be brief.", IL_DEFAULTS), fresh = prompted(manual.llama, 0);
    il_job job;
    State expected;
    finish(say(session, "user", "Hi", with_text("regex", BORN " ici")));
    OK(il_session_set_system_prompt(session, "Be kind.", IL_NUL_TERMINATED, &error));
    OK(il_session_cut_reply(session, strlen(BORN), &error));
    CHECK(has_messages(session, 3, "[" KIND "," HI "," MESSAGE("assistant", BORN) "]"));
    FAILS(il_session_cut_reply(session, 4, &error), IL_ERR_INVALID_ARGUMENT, "it has 3");
    FAILS(il_session_undo(session, 4, &error), IL_ERR_INVALID_ARGUMENT, "has 3");
    OK(il_session_cut_reply(session, 2, &error));

    finish(say(session, "user", "Hi", greedy(4)));
    OK(il_chat(fresh, "[" KIND "," HI "," MESSAGE("assistant", "n") "," HI "]", IL_NUL_TERMINATED, greedy(4), &job,
               &error));
    finish(job);
    expected = state_of(fresh);
    CHECK(has_state(session, &expected));

    OK(il_session_undo(session, 3, &error));
    OK(il_session_set_system_prompt(session, NULL, 0, &error));
    CHECK(has_messages(session, 1, "[" HI "]"));
}

static il_model with_template(const char *name) {
    char path[8192], text[4096] = "";
    FILE *file;
    il_model model;
    snprintf(path, sizeof path, "%s/../templates/%s", llama_folder, name);
    file = fopen(path, "rb");
    CHECK(file != NULL && fread(text, 1, sizeof text - 1, file) > 0 && fclose(file) == 0);
    OK(il_model_load(manual.runtime, llama_folder, with_text("chat_template", text), &model, &error));
    return model;
}

/* With NULL for `expected`, the call must lack the argument. */
static int has_argument(il_job job, const char *name, const char *expected) {
    char text[64] = "";
    int32_t found = -1;
    size_t length;
    OK(il_job_tool_argument(job, 0, name, text, sizeof text - 1, &length, &found, &error));
    return expected == NULL ? found == 0 && length == 0 : found == 1 && strcmp(text, expected) == 0;
}

static void a_tool_call_is_read_without_a_parser(void) {
    const char *tools = "[{\"name\": \"walk\", \"parameters\": {\"type\": \"object\", \"required\": [\"to\", \"say\"],"
                        " \"properties\": {\"to\": {\"const\": {\"x\": 3}}, \"say\": {\"const\": \"Bye\"}}}}]";
    il_model model = with_template("bare.jinja");
    il_options options = with_text("tool_choice", "walk");
    il_session session;
    il_job job;
    char name[16] = "";
    size_t count = 0, length;
    OK(il_options_set_json(options, "tools", tools, IL_NUL_TERMINATED, &error));
    OK(il_session_create(model, options, &session, &error));
    job = say(session, "user", "Go.", IL_DEFAULTS);
    FAILS(il_job_tool_call_count(job, &count, &error), IL_ERR_BUSY, "");
    OK(il_job_wait(job, -1, NULL, &error));

    OK(il_job_tool_call_count(job, &count, &error));
    OK(il_job_tool_name(job, 0, name, sizeof name - 1, &length, &error));
    CHECK(count == 1 && strcmp(name, "walk") == 0);
    CHECK(has_argument(job, "say", "Bye") && has_argument(job, "to", "{\"x\":3}") && has_argument(job, "/to/x", "3"));
    CHECK(has_argument(job, "", "{\"to\":{\"x\":3},\"say\":\"Bye\"}") && has_argument(job, "run", NULL));
    FAILS(il_job_tool_name(job, 1, name, sizeof name, &length, &error), IL_ERR_INVALID_ARGUMENT, "no call 1");
}

void test_chat(void) {
    a_line_outlasts_its_job_and_is_answered_later();
    an_edited_chat_goes_on_as_if_it_had_been_so();
    a_tool_call_is_read_without_a_parser();
}
