// A game's loop loads a model and lets two characters speak, giving inference a few milliseconds of each frame.
// Usage: frame_loop CHAT_MODEL_FOLDER

#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "inlay.h"

namespace {

constexpr std::chrono::milliseconds frame_time{16};
constexpr uint32_t budget_us = 8000;

// Calls a function of the library with an il_error as its last argument, and throws if it fails.
template <typename Function, typename... Arguments>
void call(Function function, Arguments &&...arguments) {
    il_error error;
    if (function(std::forward<Arguments>(arguments)..., &error) != IL_OK) {
        throw std::runtime_error(std::string(il_status_name(error.status)) + ": " + error.message);
    }
}

// Owns a handle. The library allows any order of release, so destructors need no care.
template <typename Handle, il_status (*release)(Handle, il_error *)>
class Owned {
public:
    Owned() = default;
    Owned(Owned &&other) noexcept : handle(std::exchange(other.handle, Handle{})) {}
    ~Owned() { release(handle, nullptr); }

    operator Handle() const { return handle; }

    // Where a call puts the handle that it makes. Any earlier one is released.
    Handle *out() {
        release(std::exchange(handle, Handle{}), nullptr);
        return &handle;
    }

private:
    Handle handle{};
};

using Options = Owned<il_options, il_options_release>;
using Runtime = Owned<il_runtime, il_runtime_release>;
using Model = Owned<il_model, il_model_release>;
using Session = Owned<il_session, il_session_release>;
using Job = Owned<il_job, il_job_release>;

// Only polls. Throws if the job has failed.
bool is_done(il_job job) {
    int32_t done;
    call(il_job_wait, job, 0, &done);
    return done != 0;
}

class Game {
public:
    Game() {
        // Jobs now advance only inside il_runtime_step, so the game decides when the cores are busy.
        Options options;
        call(il_options_create, options.out());
        call(il_options_set_text, options, "drive", "manual", IL_NUL_TERMINATED);
        call(il_runtime_create, options, runtime.out());
    }

    void run_frame() {
        auto next_frame = std::chrono::steady_clock::now() + frame_time;
        call(il_runtime_step, runtime, budget_us, nullptr);
        // In place of input, physics and drawing.
        std::this_thread::sleep_until(next_frame);
        frame++;
    }

    void run_until_done(il_job job) {
        while (!is_done(job)) {
            run_frame();
        }
    }

    Runtime runtime;
    int frame = 0;
};

class Character {
public:
    // A fork shares the memory of what `origin` has read, and doesn't run it again.
    Character(std::string name, il_session origin) : name(std::move(name)) {
        call(il_session_fork, origin, IL_DEFAULTS, session.out());
    }

    void hear(std::string_view words) {
        Options options;
        call(il_options_create, options.out());
        call(il_options_set_int, options, "max_tokens", 32);
        call(il_options_set_float, options, "temperature", 0.0);
        call(il_say, session, "user", words.data(), words.size(), options, job.out());
        is_speaking = true;
    }

    void update(int frame) {
        if (!is_speaking) {
            return;
        }
        // Asked before reading, so that no text can arrive between the last read and the end.
        is_speaking = !is_done(job);
        std::array<char, 256> text;
        size_t length;
        do {
            call(il_job_read_text, job, text.data(), text.size(), &length);
            speech_bubble.append(text.data(), length);
        } while (length > 0);
        if (!is_speaking) {
            std::cout << "[frame " << frame << "] " << name << ": " << std::exchange(speech_bubble, "") << std::endl;
        }
    }

    bool is_speaking = false;

private:
    std::string name;
    std::string speech_bubble;
    Session session;
    Job job;
};

Model load(Game &game, const char *folder) {
    Job job;
    call(il_model_load_async, game.runtime, folder, IL_DEFAULTS, job.out());
    game.run_until_done(job);
    Model model;
    call(il_job_take_model, job, model.out());
    return model;
}

Session read_system_prompt(Game &game, il_model model, std::string_view prompt) {
    Session session;
    call(il_session_create, model, IL_DEFAULTS, session.out());
    Options options;
    call(il_options_create, options.out());
    call(il_options_set_int, options, "reply", 0);
    Job job;
    call(il_say, session, "system", prompt.data(), prompt.size(), options, job.out());
    game.run_until_done(job);
    return session;
}

void play(const char *folder) {
    Game game;
    Model model = load(game, folder);
    std::cout << "[frame " << game.frame << "] The model is loaded." << std::endl;

    Session villager = read_system_prompt(game, model, "You live in a small village. Answer in one short sentence.");
    Character smith("Smith", villager);
    Character baker("Baker", villager);
    smith.hear("What is a sword made of?");
    baker.hear("What is bread made of?");

    // Both advance in the same steps, as one batch.
    while (smith.is_speaking || baker.is_speaking) {
        game.run_frame();
        smith.update(game.frame);
        baker.update(game.frame);
    }
}

}  // namespace

int main(int argc, char **argv) {
    if (argc != 2) {
        std::cerr << "usage: " << argv[0] << " CHAT_MODEL_FOLDER\n";
        return EXIT_FAILURE;
    }
    try {
        play(argv[1]);
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return EXIT_FAILURE;
    }
}
