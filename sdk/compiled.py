"""What cargo makes: the static library and the command."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shell import run


@dataclass(frozen=True)
class Compiled:
    archive: Path
    # The linker's arguments for what the archive needs of the system.
    system_libraries: list[str]
    command: Path | None


def host_target() -> str:
    return run("rustc", "--print", "host-tuple").strip()


def cargo(target: str, subcommand: str, *arguments: str) -> list[dict[str, Any]]:
    """Builds in release mode, and returns cargo's messages."""
    # Naming the host as the target would compile everything again in another folder.
    cross = [] if target == host_target() else ["--target", target]
    flags = ["--release", "--locked", "--message-format=json-render-diagnostics", *cross]
    return [json.loads(line) for line in run("cargo", subcommand, *flags, *arguments).splitlines()]


def artifact(messages: list[dict[str, Any]], name: str) -> dict[str, Any]:
    return next(each for each in messages if each.get("target", {}).get("name") == name)


def compile_for(target: str, with_command: bool) -> Compiled:
    if with_command:
        command = Path(artifact(cargo(target, "build", "--bin", "il"), "il")["executable"])
    # rustc writes this file only when it runs, so it lives beside the build that it describes.
    listing = target_folder() / f"native-static-libs-{target}.txt"
    library = ["--lib", "--no-default-features", "--features=hearing", "--crate-type", "staticlib"]
    # With one unit, each generic function is in the library once.
    flags = ["-Ccodegen-units=1", f"--print=native-static-libs={listing}"]
    messages = cargo(target, "rustc", *library, "--", *flags)
    archive = Path(artifact(messages, "inlay")["filenames"][0])
    return Compiled(archive, listing.read_text().split(), command if with_command else None)


def target_folder() -> Path:
    metadata = json.loads(run("cargo", "metadata", "--format-version=1", "--no-deps"))
    return Path(metadata["target_directory"])


def already_built(archive: Path, command: Path | None, target: str) -> Compiled:
    """Assumes that the archive needs only what Rust's standard library does, as on Linux."""
    with tempfile.TemporaryDirectory() as name:
        source, listing = Path(name, "empty.rs"), Path(name, "libraries")
        source.touch()
        flags = ["--crate-type=staticlib", f"--print=native-static-libs={listing}"]
        run("rustc", source, *flags, "--target", target, "--out-dir", name)
        return Compiled(archive.resolve(), listing.read_text().split(), command)
