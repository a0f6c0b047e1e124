"""Renders each .jinja file of a folder with transformers, and writes cases.json beside them.

    python tests/reference/chat_templates.py [FOLDER]

The default is tests/data/templates, whose templates were written for these tests. To check others,
run this on their folder, and then `INLAY_TEMPLATES=FOLDER cargo test --release --test generation
as_transformers`.

The output has the `date` that templates saw, the `chats`, and for each template and chat either the
`text`, with a short one's `ids` under tiny-llama's tokenizer, or the template's `error`. Where a
template would refuse, drop or garble a chat, the text is that of the rewritten chat in `rewritten`.
"""

import json
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

from jinja2 import TemplateError
from transformers import AutoTokenizer

from common import DATA

OWN = DATA / "templates"

DATE = datetime(2025, 3, 7, 18, 5, 9)

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Tomorrow's <b>météo</b> & wind",
            "parameters": {
                "type": "object",
                "properties": {
                    "town": {"type": "string"},
                    "hours": {"type": "array", "items": {"type": "number", "minimum": 1e-7}},
                    "metric": {"type": "boolean", "default": True},
                },
                "required": ["town"],
            },
        },
    },
    {"type": "function", "function": {"name": "clock", "parameters": {"properties": {}}}},
]

ARGUMENTS = {"town": 'Évry "Nord"\n', "hours": [1, 2.5], "metric": False, "scale": 1e21}

VALUES = [0, -7, 2**63, 1.0, -0.0, 0.1 + 0.2, 1e-4, 1e-5, 1e15, 1e16, 1.5e300, 5e-324, True, None]
VALUES_OF_TEXT = ["<&'>/", 'é\u2028🦀"\\', "\x00\x08\x0c\x1f\x7f\r\t", [[], {"z": 1, "a": "it's"}]]


def turn(role: str, content: Any, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def calls(*called: tuple[str, dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": {"name": n, "arguments": a}} for n, a in called]


def chats() -> dict[str, dict[str, Any]]:
    system, ask = turn("system", " Be brief. "), turn("user", " Rain in Évry? 🌧\n")
    answer, again = turn("assistant", "\nNo. "), turn("user", "Is 1 < 2 <")
    one, two = calls(("weather", ARGUMENTS)), calls(("weather", ARGUMENTS), ("clock", {}))
    call = turn("assistant", "", tool_calls=one)
    result = turn("tool", '{"rain": 0}', name="weather")
    thought = turn("assistant", "No.", reasoning_content="\nThe sky is clear.\n")
    parts = [{"type": "text", "text": " One, "}, {"type": "text", "text": "two. "}]
    return {
        "plain": {"messages": [ask]},
        "system": {"messages": [system, ask]},
        "no reply": {"messages": [system, ask, answer], "reply": False},
        "multi-turn": {"messages": [system, ask, answer, again, answer, ask]},
        "parts": {"messages": [turn("user", parts)]},
        "unknown role": {"messages": [ask, turn("narrator", "Meanwhile")]},
        "tools": {"messages": [ask], "tools": TOOLS},
        "tools and system": {"messages": [system, ask], "tools": TOOLS},
        "tool result": {"messages": [ask, call, result], "tools": TOOLS},
        "tool round trip": {"messages": [ask, call, result, answer, again], "tools": TOOLS},
        "null content": {
            "messages": [ask, call | {"content": None}, result | {"content": {"rain": 0}}],
            "tools": TOOLS,
        },
        "two calls": {
            "messages": [ask, turn("assistant", "Looking.", tool_calls=two), result, result],
            "tools": TOOLS,
        },
        "thinking on": {"messages": [ask], "arguments": {"enable_thinking": True}},
        "thinking off": {"messages": [system, ask], "arguments": {"enable_thinking": False}},
        "earlier reasoning": {"messages": [ask, thought, again]},
        "last reasoning": {"messages": [ask, thought], "reply": False},
        "inline reasoning": {
            "messages": [ask, turn("assistant", "<think>\nClear.\n</think>\n\nNo.")],
            "reply": False,
        },
        "reasoning and call": {
            "messages": [ask, {**call, "reasoning": "Ask the tool."}, result],
            "tools": TOOLS,
        },
        "values": {"messages": [ask], "arguments": {"extra": [*VALUES, *VALUES_OF_TEXT]}},
    }


def rewritten(template: str, chat: str) -> list[dict[str, Any]]:
    """The messages that docs/chat.md says a template gets in place of a chat's own."""
    messages: list[dict[str, Any]] = chats()[chat]["messages"]
    ask = messages[0]
    if chat == "parts" and template != "tagged.jinja":
        return [turn("user", "".join(part["text"] for part in ask["content"]))]
    if chat == "null content" and template in ("hermes.jinja", "tagged.jinja"):
        return rewritten(template, "tool result")
    if chat == "two calls" and template == "bare.jinja":
        first, second = messages[1]["tool_calls"]
        later = turn("assistant", "", tool_calls=[second])
        return [ask, messages[1] | {"tool_calls": [first]}, messages[2], later, messages[3]]
    if template == "alternating.jinja" and len(messages) > 1 and "tool_calls" in messages[1]:
        called = json.dumps([c["function"] for c in messages[1]["tool_calls"]], ensure_ascii=False)
        written = f"{messages[1]['content'] or ''}\n<tool_call>{called}</tool_call>".lstrip()
        count = sum(message["role"] == "tool" for message in messages)
        results = '<tool_response>{"rain": 0}</tool_response>\n' * count
        report = turn("user", f"{results}Use this to answer my question in plain words.")
        return [ask, turn("assistant", written), report, *messages[2 + count :]]
    return messages


def render(tokenizer: Any, template: str, chat: dict[str, Any]) -> dict[str, Any]:
    try:
        text = tokenizer.apply_chat_template(
            chat["messages"],
            chat_template=template,
            tools=chat.get("tools"),
            add_generation_prompt=chat.get("reply", True),
            tokenize=False,
            **chat.get("arguments", {}),
        )
    except TemplateError as error:
        # Only a template's own words can be expected of another implementation.
        return {"error": str(error) if type(error) is TemplateError else ""}
    except (TypeError, AttributeError):
        return {"error": ""}
    if len(text) > 300:
        return {"text": text}
    return {"text": text, "ids": tokenizer.encode(text, add_special_tokens=False)}


def make(folder: Path = OWN) -> None:
    tokenizer = AutoTokenizer.from_pretrained(DATA / "tiny-llama")
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = DATE
        rows = [
            {
                "template": path.name,
                "chat": name,
                **render(
                    tokenizer,
                    path.read_text("utf-8"),
                    chat | {"messages": rewritten(path.name, name)} if folder == OWN else chat,
                ),
            }
            for path in sorted(folder.glob("*.jinja"))
            for name, chat in chats().items()
        ]
    lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    head = f'"date": "{DATE.isoformat()}",\n"chats": {json.dumps(chats())}'
    (folder / "cases.json").write_text(f'{{{head},\n"cases": [\n{lines}\n]}}\n', newline="\n")


if __name__ == "__main__":
    make(*map(Path, sys.argv[1:]))
