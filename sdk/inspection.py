"""Holds the libraries to what docs/sdk.md promises, where GNU's or LLVM's tools can read them."""

import re
from pathlib import Path

from linking import ANDROID_PAGE, Libraries, Linker, exports
from shell import BuildError, run

MAX_SHARED_BYTES = 18_000_000
C_LIBRARY = re.compile(r"(lib(c|m|dl|rt|util|pthread|log)\.so|ld-linux)")


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BuildError(f"{what}: found {found}, and expected {wanted}")


def expect_exports(library: Path, names: list[str]) -> None:
    differences = sorted(set(names) ^ set(exports()))
    expect(f"symbols that only one of {library.name} and inlay.h has", differences[:20], [])


def check_size(shared: Path) -> None:
    if (size := shared.stat().st_size) >= MAX_SHARED_BYTES:
        raise BuildError(f"{shared.name} has {size:,} bytes, and the limit is {MAX_SHARED_BYTES:,}")


def check_symbols(linker: Linker, libraries: Libraries) -> None:
    shared, static = linker.prefix / libraries.shared, linker.prefix / libraries.static
    if linker.target.endswith("windows-gnu"):
        table = run(linker.tool("objdump"), "-p", shared).split("[Ordinal/Name Pointer] Table")[1]
        expect_exports(shared, re.findall(r"\] (\w+)$", table.split("\n\n")[0], re.MULTILINE))
    elif "linux" in linker.target:
        for library, table in ((shared, "--dynamic"), (static, "--extern-only")):
            listing = run(linker.tool("nm"), table, "--defined-only", library)
            expect_exports(library, re.findall(r"^\w+ \w (\S+)$", listing, re.MULTILINE))
        check_elf_headers(linker, shared, libraries.soname)


def check_elf_headers(linker: Linker, shared: Path, soname: str) -> None:
    headers = run(linker.tool("readelf"), "--wide", "--dynamic", "--program-headers", shared)
    expect("the SONAME", re.findall(r"\(SONAME\).*\[(.*)\]", headers), [soname])
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", headers)
    expect("needs beyond the C library", [name for name in needed if not C_LIBRARY.match(name)], [])
    if "android" in linker.target:
        alignments = {int(each, 16) for each in re.findall(r"LOAD .* (0x\w+)\n", headers)}
        expect("the alignment of segments", alignments, {ANDROID_PAGE})
