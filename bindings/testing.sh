# shellcheck shell=bash
# What each binding's test.sh shares. It runs in the binding's folder.
#
#   INLAY_SDK     An unpacked SDK, which sdk/build.py makes
#   INLAY_BUILD   Where to build. Default: target/bindings/LANGUAGE
set -euo pipefail
cd "$(dirname "$0")"

repository=$(cd ../.. && pwd)
: "${INLAY_SDK:?set it to the folder of an unpacked SDK}"
export INLAY_BUILD="${INLAY_BUILD:-$repository/target/bindings/${PWD##*/}}"
export INLAY_TEST_DATA="$repository/tests/data"
export PKG_CONFIG_PATH="$INLAY_SDK/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
mkdir -p "$INLAY_BUILD"
# A test that spins for ever must fail.
ulimit -t 300

# Ends with EX_UNAVAILABLE, which skips the tests, unless each of these programs is installed.
need() {
    local program
    for program in "$@"; do
        command -v "$program" >/dev/null || { echo "$program is not installed" >&2 && exit 69; }
    done
}

# readme_block LANGUAGE [N] prints the README's first or Nth code block in that language.
readme_block() {
    awk -v fence="\`\`\`$1" -v n="${2:-1}" 'inside && /^```/ { exit } inside; $0 == fence && --n == 0 { inside = 1 }' README.md
}
