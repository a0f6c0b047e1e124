// A translation unit as an engine has them: without exceptions, and among other libraries' macros. It is linked first,
// so if it shared an inline function that depends on exceptions with the tests, they would get this one's.

// The standard library can't bear all of the macros.
#include <atomic>
#include <chrono>
#include <forward_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// Unreal and Apple
#define check(...) @
#define verify(...) @
#define ensure(...) @
#define require(...) @
#define TEXT(...) @
#define PI @
// windows.h
#define min(...) @
#define max(...) @
#define ERROR @
#define CONST @
#define IN @
#define OUT @
#define near @
#define far @
#define small @
#define interface @
// X11
#define None @
#define Status @
#define Success @
#define Bool @
#define True @
#define False @
#define Always @
// Qt
#define emit @
#define forever @
#define signals @
#define slots @

#include <inlay.hpp>

inlay::Session session_from_guest(const inlay::Model &model) { return model.session().value(); }

void insist_in_guest(const inlay::Result<void> &result) { result.value(); }
