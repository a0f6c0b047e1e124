/* Snapshots as files and as bytes. */

#include "harness.h"

static void a_file_goes_to_another_runtime(il_snapshot snapshot, const State *expected) {
    const char *path = "npc.sav";
    FILE *empty = fopen(path, "w");
    il_session session = prompted(background.llama, 3);
    il_snapshot loaded, again;
    il_job job;
    CHECK(empty != NULL && fclose(empty) == 0);
    FAILS(il_snapshot_load(background.runtime, path, IL_DEFAULTS, &loaded, &error), IL_ERR_BAD_SNAPSHOT, path);

    OK(il_snapshot_save(snapshot, path, IL_DEFAULTS, &error));
    OK(il_snapshot_load(background.runtime, path, IL_DEFAULTS, &loaded, &error));
    OK(il_snapshot_save_async(loaded, path, with_int("priority", -1), &job, &error));
    OK(il_snapshot_release(loaded, &error));
    finish(job);

    OK(il_snapshot_load_async(background.runtime, path, IL_DEFAULTS, &job, &error));
    OK(il_job_wait(job, -1, NULL, &error));
    OK(il_job_take_snapshot(job, &loaded, &error));
    FAILS(il_job_take_snapshot(job, &again, &error), IL_ERR_INVALID_ARGUMENT, "taken");
    CHECK(remove(path) == 0);
    OK(il_kv_restore_async(session, loaded, IL_DEFAULTS, &job, &error));
    finish(job);
    CHECK(has_state(session, expected));
    FAILS(il_snapshot_load(manual.runtime, path, IL_DEFAULTS, &loaded, &error), IL_ERR_IO, path);
}

/* Windows' own C library would read these bytes in its code page, where both names become question marks. */
static void a_path_is_utf8(il_snapshot snapshot) {
    il_snapshot loaded;
    OK(il_snapshot_save(snapshot, "存档 🎮.sav", IL_DEFAULTS, &error));
    OK(il_snapshot_load(manual.runtime, "存档 🎮.sav", IL_DEFAULTS, &loaded, &error));
    FAILS(il_snapshot_load(manual.runtime, "模型 🦀.sav", IL_DEFAULTS, &loaded, &error), IL_ERR_IO, "模型 🦀");
}

static void bytes_go_through_a_small_buffer(il_snapshot snapshot, const State *expected) {
    il_session session = prompted(manual.llama, 3);
    uint8_t chunk[4001];
    uint64_t size = 0, offset = 0;
    size_t count = 1;
    il_snapshot copy;
    il_job job;
    OK(il_snapshot_size(snapshot, &size, &error));
    OK(il_snapshot_export_async(snapshot, IL_DEFAULTS, &job, &error));
    finish(job);
    OK(il_snapshot_create(manual.runtime, size, &copy, &error));
    for (; count > 0; offset += count) {
        OK(il_snapshot_read(snapshot, offset, chunk, sizeof chunk, &count, &error));
        OK(il_snapshot_write(copy, offset, chunk, count, &error));
    }
    CHECK(offset == size);
    FAILS(il_snapshot_read(snapshot, UINT64_MAX, chunk, sizeof chunk, &count, &error), IL_ERR_INVALID_ARGUMENT, "past");
    FAILS(il_snapshot_write(copy, UINT64_MAX, chunk, 2, &error), IL_ERR_INVALID_ARGUMENT, "don't fit");
    OK(il_kv_restore(session, copy, IL_DEFAULTS, &error));
    CHECK(has_state(session, expected));
    FAILS(il_snapshot_write(copy, 0, chunk, 1, &error), IL_ERR_INVALID_ARGUMENT, "can't change");
    FAILS(il_snapshot_create(manual.runtime, UINT64_MAX, &copy, &error), IL_ERR_OUT_OF_MEMORY, "allocate");
}

void test_saves(void) {
    const char *kinds[] = {"full", "compact"};
    il_session session = prompted(manual.llama, 40);
    State expected = state_of(session);
    for (size_t kind = 0; kind < COUNT(kinds); kind++) {
        il_snapshot snapshot;
        OK(il_kv_snapshot(session, with_text("kind", kinds[kind]), &snapshot, &error));
        a_file_goes_to_another_runtime(snapshot, &expected);
        a_path_is_utf8(snapshot);
        bytes_go_through_a_small_buffer(snapshot, &expected);
    }
}
