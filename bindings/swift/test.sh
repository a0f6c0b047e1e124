#!/usr/bin/env bash
# Lints, builds and tests the Swift package, and leaves `sample` and `readme` in $INLAY_BUILD.
# shellcheck source-path=SCRIPTDIR source=../testing.sh
source "$(dirname "$0")/../testing.sh"
need swift

# SwiftPM and Clang keep their caches there.
export XDG_CACHE_HOME="$INLAY_BUILD/cache" XDG_CONFIG_HOME="$INLAY_BUILD/config" XDG_DATA_HOME="$INLAY_BUILD/data"
flags=(
    --cache-path "$XDG_CACHE_HOME" --config-path "$XDG_CONFIG_HOME" --security-path "$XDG_CONFIG_HOME"
    -Xswiftc -warnings-as-errors -Xlinker -rpath -Xlinker "$INLAY_SDK/lib"
)

# The two programs are a user's package, built for release.
user="$INLAY_BUILD/user"
mkdir -p "$user"/Sources/{readme,sample}
{
    readme_block swift
    # Speech needs another model, so that fragment is only compiled.
    printf '\nfunc speak(with model: Model, play: ([Float]) -> Void) async throws {\n'
    readme_block swift 2 | sed 's/^/    /'
    echo "}"
} >"$user/Sources/readme/main.swift"
cp -p Sample/Sources/main.swift "$user/Sources/sample"
cat >"$user/Package.swift" <<EOF
// swift-tools-version: 6.0
import PackageDescription

let package = Package(
    name: "User",
    platforms: [.macOS(.v13)],
    dependencies: [.package(name: "Inlay", path: "$PWD")],
    targets: ["readme", "sample"].map { .executableTarget(name: \$0, dependencies: ["Inlay"]) }
)
EOF

if swift format --version &>/dev/null; then
    swift format lint --strict --recursive --configuration .swift-format . "$user/Sources/readme"
fi
swift test --scratch-path "$INLAY_BUILD/package" "${flags[@]}"
swift build --package-path "$user" --configuration release "${flags[@]}"
ln -sf "$user"/.build/release/{readme,sample} "$INLAY_BUILD"
