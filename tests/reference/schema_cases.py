"""Checks schema-cases.json, which is not generated, with the jsonschema package."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator, validators

CASES = Path(__file__).resolve().parent.parent / "data" / "schema-cases.json"


def main() -> None:
    faults = []
    for case in json.loads(CASES.read_text(encoding="utf-8")):
        kind = validators.validator_for(case["schema"], Draft202012Validator)
        validator = kind(case["schema"], format_checker=kind.FORMAT_CHECKER)
        for label in ["valid", "narrowed", "invalid"]:
            for value in case.get(label, []):
                if validator.is_valid(value) == (label == "invalid"):
                    faults.append(f"{value!r} is not {label} in {case['schema']}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
