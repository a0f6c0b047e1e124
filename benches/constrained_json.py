"""Checks seeded answers under each schema of tests/data/schemas.json with the jsonschema package.

python benches/constrained_json.py [IL [MODEL]]
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

ROOT = Path(__file__).resolve().parent.parent
SEEDS_A_SCHEMA = 20


def main(
    il: str = str(ROOT / "target/release/il"), model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
) -> None:
    def answer(name: str, schema: Any, seed: int, max_tokens: int) -> Any:
        command = [il, "run", "--json", "-m", model, "--json-schema", json.dumps(schema)]
        command += ["--temperature", "1", "--seed", str(seed), "--max-tokens", str(max_tokens)]
        prompt = f"Make up one {name}, in JSON."
        return json.loads(subprocess.check_output(command, input=prompt.encode()))

    schemas = json.loads((ROOT / "tests/data/schemas.json").read_text("utf-8"))
    failures = 0
    for index, (name, schema) in enumerate(schemas.items()):
        validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        seeds = range(index * SEEDS_A_SCHEMA, (index + 1) * SEEDS_A_SCHEMA)
        results = [answer(name, schema, seed, 500) for seed in seeds]
        ended = [result["text"] for result in results if result["finish_reason"] == "eos"]
        valid = [text for text in ended if validator.is_valid(json.loads(text))]
        cut = answer(name, schema, seeds[0], 3)["finish_reason"]
        failures += len(results) - len(valid) + (cut != "length")
        print(
            f"{name}: {len(valid)} of {len(results)} valid, {len(set(valid))} distinct; cut: {cut}"
        )
        for result in results:
            if result["text"] not in valid:
                print(f"  {result['finish_reason']}: {result['text']}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
