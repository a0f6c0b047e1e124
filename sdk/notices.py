"""The licences of the crates that the SDK contains."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from shell import REPOSITORY, BuildError, run

LICENCE_FILE = re.compile(r"(licen[cs]e|unlicense|copying|copyright|notice)", re.IGNORECASE)
RULE = "=" * 100


def linked_crates(target: str, with_command: bool) -> list[dict[str, Any]]:
    features = [] if with_command else ["--no-default-features", "--features=hearing"]
    flags = ["--locked", "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}"]
    tree = run("cargo", "tree", *flags, "--target", target, *features)
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()[1:]}
    flags = ["--locked", "--format-version=1", "--filter-platform", target]
    crates = json.loads(run("cargo", "metadata", *flags))["packages"]
    return [crate for crate in crates if (crate["name"], f"v{crate['version']}") in linked]


def texts_of(crate: dict[str, Any]) -> list[str]:
    folder = Path(crate["manifest_path"]).parent
    files = [file for file in folder.rglob("*") if LICENCE_FILE.match(file.name)]
    texts = [file for file in sorted(files) if file.is_file() and file.suffix != ".rs"]
    if texts:
        return [file.read_text(encoding="utf-8", errors="replace").strip() for file in texts]
    # Some crates are published with only the name of their licence.
    choices = re.split(r" OR |/", crate["license"] or "")
    if "Apache-2.0" in choices:
        return [(REPOSITORY / "LICENSE-APACHE").read_text(encoding="utf-8").strip()]
    if "MIT" in choices:
        holders = ", ".join(crate["authors"]) or f"the authors of {crate['name']}"
        mit = (REPOSITORY / "LICENSE-MIT").read_text(encoding="utf-8").strip()
        return [re.sub(r"Copyright .*", lambda _: f"Copyright (c) {holders}", mit, count=1)]
    if "BSL-1.0" in choices:
        return ["The Boost Software License asks for no notice with compiled code."]
    raise BuildError(f"{crate['name']} has no licence file: add {crate['license']} to {__file__}")


def write_notices(folder: Path, target: str, with_command: bool) -> None:
    users: defaultdict[str, list[str]] = defaultdict(list)
    for crate in linked_crates(target, with_command):
        for text in dict.fromkeys(texts_of(crate)):
            users[text].append(f"{crate['name']} {crate['version']} ({crate['license']})")
    sections = ["\n".join([RULE, *names, RULE, "", text]) for text, names in users.items()]
    opening = (
        "inlay contains the crates below, and Rust's standard library (MIT OR Apache-2.0).\n"
        "The codebooks of GGUF's IQ types are ggml's: "
        "MIT, Copyright (c) 2023-2026 The ggml authors.\n"
        "Each crate's source is at https://crates.io/crates/NAME/VERSION."
    )
    (folder / "THIRD-PARTY.txt").write_text("\n\n".join([opening, *sections, ""]), encoding="utf-8")

    rust = Path(run("rustc", "--print=sysroot").strip(), "share/doc/rust/COPYRIGHT-library.html")
    if rust.exists():
        shutil.copyfile(rust, folder / "RUST-STANDARD-LIBRARY.html")
