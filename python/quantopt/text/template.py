"""Chat templates, which come with a model and so run in Jinja's sandbox."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn, TypeAlias

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from .._error import Error

Messages: TypeAlias = Sequence[Mapping[str, Any]]


class GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes none of it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.lru_cache
def compile_template(template: str) -> jinja2.Template:
    """Templates expect the settings and the functions that transformers gives them."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, jinja2.ext.loopcontrols]
    )
    # Jinja's own filter escapes HTML, and sorts the keys.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(template)


def render(template: str, messages: Messages, variables: Mapping[str, Any]) -> str:
    is_list = isinstance(messages, list | tuple)
    if not (is_list and messages and all(isinstance(m, Mapping) and "role" in m for m in messages)):
        raise Error("expected a list of messages, such as [{'role': 'user', 'content': 'Hello'}]")
    # A template would print `None`, where it skips a missing key.
    plain = [{key: value for key, value in m.items() if value is not None} for m in messages]
    try:
        context = {"tools": None, "documents": None, **variables, "messages": plain}
        return compile_template(template).render(context)
    except Exception as error:
        # A template is a program, and can raise an error of any type.
        raise Error(f"the chat template failed: {error}") from error
