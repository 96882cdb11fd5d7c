"""Writes docs/api.md from the signatures and docstrings of the package's public names.

tools/run python tools/api_docs.py
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import tfrecord_mnist as tm

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """\
# API reference

<!-- Written by tools/api_docs.py. Change the docstrings, and run that again. -->

Every public name, after `import tfrecord_mnist as tm`. This is the text that `help(tm.convert)` and
the like show. The commands list their flags with `--help`.
"""
# Each public name goes under the heading of the package that defines it.
HEADINGS = {
    "Converting and writing": ("write", "store", "exporting"),
    "Reading with tf.data": ("tfdata",),
    "Reading without TensorFlow": ("read",),
    "Transforming images": ("images",),
    "Training": ("model",),
    "Checking": ("check", "errors"),
}
# These members serve the package's own modules.
INTERNAL = {f"Transform.{name}" for name in ("crops", "warps", "moves", "tones", "normalises")}
LISTS = {"Args": "Arguments", "Attributes": "Attributes", "Raises": "Raises"}


def signature(name: str, function) -> str:
    """Returns a call with its defaults. It has no annotations, which name private types."""
    parts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if each.default is not each.empty:
            shown = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", repr(each.default))
            parts.append(f"{each.name}={shown}".replace("'", '"'))
        elif each.name != "self":
            parts.append(each.name)
    lines = textwrap.fill(f"{name}({', '.join(parts)})", 96, subsequent_indent="    ")
    return f"```py\n{lines}\n```"


def paragraphs(docstring: str) -> Iterator[str]:
    """Yields a docstring in Google's style as Markdown."""
    for block in re.split(r"\n\n(?=\S)", docstring):
        title, _, body = block.partition(":\n")
        if title in LISTS:
            yield f"**{LISTS[title]}**"
            items = re.split(r"\n(?=\S)", textwrap.dedent(body))
            named = (" ".join(item.split()).split(": ", 1) for item in items)
            yield "\n".join(f"- `{name}`: {text}" for name, text in named)
        elif title in ("Returns", "Yields"):
            yield f"**{title}:** {' '.join(body.split())}"
        elif block.startswith(">>>"):
            yield f"```pycon\n{block}\n```"
        else:
            yield block


def members(cls: type) -> Iterator[str]:
    """Yields the public methods and properties that have a docstring."""
    for key, member in vars(cls).items():
        name = f"{cls.__name__}.{key}"
        if key.startswith("_") or name in INTERNAL:
            continue
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        if (is_method or isinstance(member, property)) and member.__doc__:
            yield f"#### {name}"
            if is_method:
                yield signature(key, getattr(cls, key))
            yield from paragraphs(inspect.getdoc(getattr(cls, key)))


def is_called(public) -> bool:
    """Tells a function, or a class that users make, from a result that they are only given."""
    return inspect.isfunction(public) or "\nArgs:\n" in inspect.getdoc(public)


def entry(name: str) -> Iterator[str]:
    public = getattr(tm, name)
    yield f"### {name}"
    if is_called(public):
        yield signature(f"tm.{name}", public)
    docstring = inspect.getdoc(public)
    yield from paragraphs(docstring)
    if dataclasses.is_dataclass(public) and not re.search(r"\n(Args|Attributes):\n", docstring):
        fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(public))
        yield f"**Attributes:** {fields}"
    if inspect.isclass(public):
        yield from members(public)


def render() -> str:
    """Returns the whole page. Under each heading, the calls come before their results."""
    heading_of = {package: title for title, packages in HEADINGS.items() for package in packages}
    groups: dict[str, list[str]] = {title: [] for title in HEADINGS}
    for name in sorted(tm.__all__, key=lambda name: (not is_called(getattr(tm, name)), name)):
        groups[heading_of[getattr(tm, name).__module__.split(".")[1]]].append(name)

    contents, blocks = ["| Topic | Calls |", "|---|---|"], []
    for title, names in groups.items():
        calls = (f"[`{name}`](#{name.lower()})" for name in names if is_called(getattr(tm, name)))
        contents.append(f"| {title} | {', '.join(calls)} |")
        blocks += [f"## {title}", *(block for name in names for block in entry(name))]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
