// Runs the tests. They are one translation unit, which keeps the build short.

#include "chats.hpp"
#include "embeddings.hpp"
#include "generation.hpp"
#include "hearing.hpp"
#include "hosting.hpp"
#include "later_library.hpp"
#include "library.hpp"
#include "ownership.hpp"
#include "results.hpp"
#include "sessions.hpp"
#include "sources.hpp"
#include "speculation.hpp"
#include "speech.hpp"

#ifndef __cpp_exceptions
#include "unreal/driver.hpp"
#endif

int main() {
    for (const Test &test : tests) {
        int before = failures;
        test.run();
        if (failures > before) std::fprintf(stderr, "FAILED: %s\n", test.name);
    }
    std::printf("%zu tests, %d failed checks\n", tests.size(), failures);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
