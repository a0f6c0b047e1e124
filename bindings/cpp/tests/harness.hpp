// What the tests share: checks, fixtures and gold files. It works with and without exceptions.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <inlay.hpp>
#include <sstream>

using namespace inlay;
using namespace std::literals;

using Tokens = std::vector<Token>;
using Floats = std::vector<float>;

struct Test {
    const char *name;
    void (*run)();
};

inline std::vector<Test> tests;
inline int failures = 0;

#define TEST(name)                                                   \
    static void name();                                              \
    static const bool name##_ = (tests.push_back({#name, name}), 1); \
    static void name()

#define CHECK(...) record((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define OK(...) record_error((__VA_ARGS__).error(), ErrorCode::ok, "", __FILE__, __LINE__)
#define FAILS(result, code, words) record_error((result).error(), ErrorCode::code, words, __FILE__, __LINE__)

inline void record(bool has_passed, const std::string &what, const char *file, int line) {
    if (has_passed) return;
    failures++;
    std::fprintf(stderr, "%s:%d: %s\n", file, line, what.c_str());
}

inline void record_error(const Error &error, ErrorCode code, const char *words, const char *file, int line) {
    record(error.code() == code && error.message().find(words) != std::string::npos, error.to_string(), file, line);
}

inline bool has(std::string_view text, std::string_view words) { return text.find(words) != std::string_view::npos; }

inline std::string data(const std::string &name) { return std::getenv("INLAY_TEST_DATA") + ("/" + name); }

inline std::string read_file(const std::string &name) {
    std::ostringstream bytes;
    bytes << std::ifstream(data(name), std::ios::binary).rdbuf();
    return bytes.str();
}

inline Floats read_floats(const std::string &name) {
    std::string bytes = read_file(name);
    Floats floats(bytes.size() / sizeof(float));
    std::memcpy(floats.data(), bytes.data(), bytes.size());
    return floats;
}

// The array of numbers under a key of a JSON file, after `skipped` others with that key.
template <class T>
std::vector<T> gold(const std::string &name, const std::string &key, int skipped = 0) {
    std::string json = read_file(name);
    std::size_t at = 0;
    for (int count = 0; count <= skipped; count++) at = json.find('"' + key + '"', at + 1);
    std::istringstream stream(json.substr(json.find('[', at)));
    std::vector<T> numbers;
    char separator;
    for (T number; stream >> separator && separator != ']' && stream >> number;) numbers.push_back(number);
    return numbers;
}

// Whether `actual` is `count` floats, which are close to those of `expected` from `start` on.
inline bool matches(Span<const float> actual, const Floats &expected, std::size_t count, std::size_t start = 0) {
    auto is_close = [](float a, float b) { return std::fabs(a - b) < 2e-4f; };
    return actual.size() == count && start + count <= expected.size() &&
           std::equal(actual.begin(), actual.end(), expected.data() + start, is_close);
}

template <class T>
std::vector<T> copy_of(Span<T> span) {
    return {span.begin(), span.end()};
}

constexpr std::size_t vocab_size = 401, hidden_size = 96;

inline RuntimeOptions on_cpu(Drive drive) { return RuntimeOptions().backend(Backend::cpu).drive(drive).threads(1); }
inline ModelOptions exact() { return ModelOptions().precision(Precision::exact); }
inline GenerateOptions greedy(int count) { return GenerateOptions().temperature(0).ignore_eos(true).max_tokens(count); }
inline Tokens prompt() { return gold<Token>("tiny-llama/gold.json", "prompt_ids"); }
inline Tokens continuation() { return gold<Token>("tiny-llama/gold.json", "continuation"); }

inline bool has_gold_logits(const Session &session) {
    return matches(session.logits().value(), read_floats("tiny-llama/last_logits.bin"), vocab_size);
}

inline Session prompted(const Model &model) {
    Session session = model.session().value();
    OK(session.decode(prompt()));
    return session;
}

// Under manual drive, jobs stay where a test leaves them.
struct Fixture {
    explicit Fixture(Drive drive = Drive::manual) : runtime(Runtime::create(on_cpu(drive)).value()) {}

    Model load(const std::string &name) { return runtime.load(data(name), exact()).value(); }

    Runtime runtime;
    Model llama = load("tiny-llama");
};
