#!/usr/bin/env bash
# Builds CInlay.xcframework beside Package.swift, for macOS, iOS and its simulator. It needs Xcode and Rust, with:
#
#   rustup target add {aarch64,x86_64}-apple-{darwin,ios} aarch64-apple-ios-sim
set -euo pipefail
package=$(cd "$(dirname "$0")" && pwd)
cd "$package/../.."

# The platforms of Package.swift.
export MACOSX_DEPLOYMENT_TARGET=13.0 IPHONEOS_DEPLOYMENT_TARGET=16.0
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
work="$CARGO_TARGET_DIR/xcframework"
rm -rf "$work"
mkdir -p "$work"
echo '_il_*' >"$work/exports"

# Makes TARGET.a, in which only the C interface is visible, and TARGET.log, which names the system's libraries.
# Otherwise the C symbols of a dependency, and Rust's own, could clash with other code in the app.
build_architecture() {
    local sdk=$1 platform=$2 minimum=$3 target=$4
    local architecture=${target%%-*} output="$work/$sdk/$target"
    cargo rustc --locked --package inlay-engine --lib --crate-type staticlib --no-default-features --profile dist \
        --target "$target" --color never -- --print native-static-libs 2>&1 | tee "$output.log"

    # Each function is named as a root, so that the linker takes what they need from the archive and no more.
    local roots=() name
    while read -r name; do
        roots+=(-u "_$name")
    done < <(sed -nE 's/^[a-z].*[ *](il_[a-z0-9_]+)\(.*/\1/p' include/inlay.h)
    xcrun --sdk "$sdk" ld -r -arch "${architecture/aarch64/arm64}" \
        -platform_version "$platform" "$minimum" "$(xcrun --sdk "$sdk" --show-sdk-version)" \
        -exported_symbols_list "$work/exports" "${roots[@]}" \
        "$CARGO_TARGET_DIR/$target/dist/libinlay.a" -o "$output.o"

    local visible
    visible=$(xcrun nm -gUj "$output.o")
    if grep -v '^_il_' <<<"$visible" >&2; then
        echo "the symbols above are still visible for $target" >&2
        exit 1
    fi
    xcrun libtool -static "$output.o" -o "$output.a"
}

# Prints a module map that links what these logs of rustc name.
module_map() {
    echo 'module CInlay {'
    echo '    header "inlay.h"'
    sed -n 's/.*native-static-libs: //p' "$@" | grep -oE -- '(^| )(-framework |-l)[^ ]+' |
        sed -E 's/^ ?-framework (.*)/    link framework "\1"/; s/^ ?-l(.*)/    link "\1"/' | sort -u
    echo '    export *'
    echo '}'
}

# Joins the architectures of one platform.
slices=()
build_platform() {
    local sdk=$1 platform=$2 minimum=$3 target
    # Xcode copies the headers of all static frameworks to one place, where a bare module.modulemap would collide.
    local folder="$work/$sdk" module="$work/$sdk/include/CInlay"
    mkdir -p "$module" "$folder/lib"
    for target in "${@:4}"; do
        build_architecture "$sdk" "$platform" "$minimum" "$target"
    done
    xcrun lipo -create "$folder"/*.a -output "$folder/lib/libinlay.a"
    cp include/inlay.h "$module"
    module_map "$folder"/*.log >"$module/module.modulemap"
    slices+=(-library "$folder/lib/libinlay.a" -headers "$folder/include")
}

build_platform macosx macos "$MACOSX_DEPLOYMENT_TARGET" aarch64-apple-darwin x86_64-apple-darwin
build_platform iphoneos ios "$IPHONEOS_DEPLOYMENT_TARGET" aarch64-apple-ios
build_platform iphonesimulator ios-simulator "$IPHONEOS_DEPLOYMENT_TARGET" aarch64-apple-ios-sim x86_64-apple-ios

rm -rf "$package/CInlay.xcframework"
xcodebuild -create-xcframework "${slices[@]}" -output "$package/CInlay.xcframework"
