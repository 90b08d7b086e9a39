"""The child process of `chat`: a request in, and the text or a problem out, as JSON.

It is run as a script and imports nothing of Llamascope, so that it starts quickly.
"""

import contextlib
import json
import sys
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes nothing in the text."""

    tags: ClassVar[set[str]] = {"generation"}  # pyright: ignore[reportIncompatibleVariableOverride]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def render(source: str, variables: dict[str, Any], limit: int) -> dict[str, str]:
    """With the settings and helpers that transformers gives a template."""
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, Generation]
    )
    jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    helpers = {"raise_exception": raise_exception, "strftime_now": datetime.now().strftime}
    parts, length = [], 0
    try:
        for part in jinja.from_string(source).generate(variables | helpers):
            parts.append(part)
            if (length := length + len(part)) > limit:
                return {"problem": f"writes more than {limit:,} characters"}
    except Exception as error:  # a template can raise anything
        return {"problem": f"failed: {str(error)[:300].rstrip('.') or type(error).__name__}"}
    return {"text": "".join(parts)}


if __name__ == "__main__":
    if sys.platform != "win32":  # The parent sets a tighter limit, but it may be killed.
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is in force
            resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    print("ready", flush=True)
    json.dump(render(**json.load(sys.stdin)), sys.stdout)
