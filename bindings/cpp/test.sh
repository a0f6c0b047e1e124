#!/usr/bin/env bash
# Tests the C++ wrapper and the Unreal plugin's logic, and builds the samples. CXX chooses the compiler.
# shellcheck source=SCRIPTDIR/../testing.sh
source "$(dirname "$0")/../testing.sh"
compiler=${CXX:-c++}
need "$compiler" pkg-config

read -ra include_flags <<<"$(pkg-config --cflags inlay)"
read -ra link_flags <<<"$(pkg-config --libs inlay)"
link_flags+=("-Wl,-rpath,$INLAY_SDK/lib" -pthread)
as_engines_do=(-std=c++20 -fno-exceptions -fno-rtti)
plugin=../unreal/Inlay/Source/Inlay
plugin_flags=("-I$plugin/Public" "-I$plugin/Private")

compile() {
    "$compiler" -O0 -Wall -Wextra -pedantic -Wshadow -Wconversion -Werror "${include_flags[@]}" "$@"
}

run_tests() {
    local program=$INLAY_BUILD/$1 wrapped
    shift
    mapfile -t wrapped < <(sed -n 's/.* __wrap_\([a-z_]*\)(.*/-Wl,--wrap=\1/p' tests/later_library.hpp)
    compile "$@" "$INLAY_BUILD/guest_unit.o" tests/main.cpp "${wrapped[@]}" "${link_flags[@]}" -o "$program"
    # Some tests abort on purpose.
    (ulimit -c 0 && "$program")
}

check_plugin_syntax() {
    local engine=$INLAY_BUILD/engine header
    while read -r header; do
        if [[ $header != Inlay* || $header == *.generated.h ]]; then
            mkdir -p "$(dirname "$engine/$header")"
            echo '#include "engine.hpp"' >"$engine/$header"
        fi
    done < <(sed -n 's/^#include "\(.*\)"/\1/p' "$plugin"/*/*)
    # As one unit, which is how Unreal builds a module.
    cat "$plugin"/Private/*.cpp |
        compile "${as_engines_do[@]}" "${plugin_flags[@]}" "-I$engine" -Itests/unreal -fsyntax-only -x c++ -
}

compile -std=c++17 -fno-exceptions -fno-rtti -c tests/guest_unit.cpp -o "$INLAY_BUILD/guest_unit.o"
run_tests with-exceptions -std=c++17 -fsanitize=address,undefined -fno-sanitize-recover=all -DWITH_SANITIZERS
run_tests without-exceptions "${as_engines_do[@]}" "${plugin_flags[@]}"
check_plugin_syntax

compile -std=c++20 sample.cpp "${link_flags[@]}" -o "$INLAY_BUILD/sample"
readme_block cpp >"$INLAY_BUILD/readme.cpp"
compile -std=c++17 "$INLAY_BUILD/readme.cpp" "${link_flags[@]}" -o "$INLAY_BUILD/readme"
