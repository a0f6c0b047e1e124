// swift-tools-version: 6.0

import PackageDescription

let package = Package(
    name: "Sample",
    platforms: [.macOS(.v13)],
    dependencies: [.package(name: "Inlay", path: "..")],
    targets: [.executableTarget(name: "sample", dependencies: ["Inlay"], path: "Sources")]
)
