"""Checks that libmoe renders templates as Jinja2 does under the settings of transformers.

Usage: compare.py RENDER_PROGRAM [TEMPLATE...]

Each TEMPLATE file is rendered with every conversation in conversations.json. With none, the
templates beside this script are, along with the snippets and some seeded random ones.
"""

import functools
import json
import random
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

try:
    import jinja2
    import jinja2.sandbox
except ImportError:
    print("SKIPPED: the Python package Jinja2 is missing")
    sys.exit(77)

HERE = Path(__file__).parent
CONVERSATIONS = json.loads((HERE / "conversations.json").read_text(encoding="utf-8"))


class Case(NamedTuple):
    name: str
    source: str
    variables: dict[str, Any]
    renders: bool | None = None  # Whether Jinja2 must succeed, or None when either will do.


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.cache
def compiled(source: str) -> jinja2.Template:
    # Kimi K2 Thinking's template changes a list in a namespace, which the sandbox of transformers forbids.
    is_mutable = "namespace(" in source and ".append(" in source
    sandbox = jinja2.sandbox.SandboxedEnvironment if is_mutable else jinja2.sandbox.ImmutableSandboxedEnvironment
    environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
    return environment.from_string(source)


def render_with_jinja2(case: Case) -> dict[str, str]:
    defaults = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
    try:
        return {"text": compiled(case.source).render(defaults | case.variables)}
    except (jinja2.TemplateError, ArithmeticError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        return {"error": str(error)}


def render_with_libmoe(program: str, cases: list[Case]) -> list[dict[str, str]]:
    requests = "".join(json.dumps({"source": case.source, "variables": case.variables}) + "\n" for case in cases)
    answers = subprocess.run([program], input=requests.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in answers.splitlines()]


def chat_cases(path: Path, renders: bool | None = None) -> Iterator[Case]:
    source = path.read_text(encoding="utf-8")
    for name, conversation in CONVERSATIONS.items():
        for options in ({}, {"enable_thinking": False}, {"enable_thinking": True}, {"add_generation_prompt": False}):
            variables = {"add_generation_prompt": True} | conversation | options
            yield Case(f"{path.name}, {name}, {options}", source, variables, renders)


def snippet(source: str, renders: bool | None) -> Case:
    return Case(repr(source), source, {"add_generation_prompt": True} | CONVERSATIONS["tools"], renders)


def snippet_cases(file_name: str, renders: bool) -> Iterator[Case]:
    for line in (HERE / file_name).read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            yield snippet(line.replace("⏎", "\n"), renders)


def random_layout(chance: random.Random) -> str:
    """Tags of every kind, with every form of white space control around them."""

    def gap() -> str:
        return "".join(chance.choices([" ", "\t", "\n", "\r\n", "\u00a0", "x"], k=chance.randrange(4)))

    def sign() -> str:
        return chance.choice(["", "", "-", "+"])

    def tag() -> str:
        return chance.choice(
            [
                f"{{%{sign()} set a = 1 {sign()}%}}",
                f"{{#{sign()} note {sign()}#}}",
                f"{{{{{sign()} 1 {sign().strip('+')}}}}}",
                f"{{%{sign()} raw {sign().strip('+')}%}}{gap()}{{%{sign()} endraw {sign()}%}}",
            ]
        )

    return "".join(gap() + tag() for _ in range(3)) + gap()


def random_formula(chance: random.Random) -> str:
    """Operators without brackets, so that their precedence decides the result."""
    operands = ["0", "1", "2", "7", "-3", "true", "(2 - 5)", "-4 | abs", "[5, 6][1]"]
    operators = ["+", "-", "*", "//", "%", "<", ">=", "==", "!=", "and", "or", "and not", "if 0 else", "if 1 else"]
    rest = "".join(f" {chance.choice(operators)} {chance.choice(operands)}" for _ in range(4))
    return f"{{{{ {chance.choice(operands)}{rest} }}}}"


def own_cases() -> Iterator[Case]:
    for path in sorted(HERE.glob("*.jinja")):
        yield from chat_cases(path, renders=True)
    yield from snippet_cases("valid.txt", renders=True)
    yield from snippet_cases("invalid.txt", renders=False)
    chance = random.Random(1)
    for _ in range(500):
        yield snippet(random_layout(chance), renders=True)
        yield snippet(random_formula(chance), renders=None)


def main(program: str, *paths: str) -> int:
    cases = [case for path in paths for case in chat_cases(Path(path))] if paths else list(own_cases())
    failures = refusals = 0
    for case, found in zip(cases, render_with_libmoe(program, cases), strict=True):
        expected = render_with_jinja2(case)
        if found.get("text") != expected.get("text") or case.renders not in (None, "text" in expected):
            failures += 1
            print(f"FAILED: {case.name}\n  libmoe: {found}\n  Jinja2: {expected}")
        elif "error" in expected:
            refusals += 1
    print(f"{len(cases)} cases: {failures} differ, and both refuse {refusals}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
