"""Renders docs/figures.json into docs/performance.md, the README and docs/ratios.svg.

A page asks for a block with a comment, which gives its kind and the names of its cases:

    <!-- figures: ratios streaming.mnist streaming.floats -->
    <!-- end of figures -->

Whatever stands between the two comments is replaced. `BLOCKS` has the kinds.
"""

import html
import json
import math
import re
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
JSON, CHART = ROOT / "docs" / "figures.json", ROOT / "docs" / "ratios.svg"
PAGES = [ROOT / "docs" / "performance.md", ROOT / "README.md"]
_BLOCK = re.compile(r"(<!-- figures: (\w+)(.*?)-->\n).*?(<!-- end of figures -->)", re.DOTALL)


def two_digits(value: float) -> str:
    """Rounds to two significant digits, and keeps a zero that is one of them."""
    rounded = float(f"{value:.2g}")
    decimals = 1 - math.floor(math.log10(abs(rounded))) if rounded else 0
    return f"{rounded:,.{max(decimals, 0)}f}"


def ratios(entry: dict) -> tuple[float, float, float]:
    """Returns the median, lowest and highest of the rounds' ratios. Above 1, we are faster."""
    each = [theirs / ours for ours, theirs in zip(entry["ours"], entry["theirs"], strict=True)]
    return statistics.median(each), min(each), max(each)


def speed(seconds: Sequence[float], count: int | None) -> str:
    """Returns the median as examples a second or, without a count, as a time."""
    median = statistics.median(seconds)
    if not count:
        return f"{two_digits(median)} s"
    rate = float(f"{count / median:.2g}")
    unit, letter = (1e6, "M") if rate >= 1e6 else (1e3, "k") if rate >= 1e3 else (1, "")
    return f"{two_digits(rate / unit)}{letter}/s"


def _ratio(entry: dict) -> str:
    return f"{two_digits(ratios(entry)[0])}x"


def _spread(entry: dict) -> str:
    return " to ".join(map(two_digits, ratios(entry)[1:]))


def _speeds(entry: dict) -> list[str]:
    return [speed(entry[side], entry.get("count")) for side in ("ours", "theirs") if side in entry]


def _what(entry: dict) -> str:
    return entry["what"] + (" (provisional)" if entry.get("smoke") else "")


def _facts(entry: dict) -> str:
    """Lists the figures that are no ratio. Whole numbers are counts, and stay exact."""
    return ", ".join(
        f"{value:,} {unit}" if isinstance(value, int) else f"{two_digits(value)} {unit}"
        for unit, value in entry.get("facts", {}).items()
    )


def summary(entry: dict) -> str:
    """Returns one line with all of a case's figures."""
    parts = [f"{_ratio(entry)} ({_spread(entry)})"] if "theirs" in entry else []
    parts += [" against ".join(_speeds(entry)), _facts(entry)]
    return ", ".join(filter(None, parts))


def _table(heading: str, alignment: str, rows: Iterable[Sequence[str]]) -> str:
    rule = "".join({"l": "|---", "r": "|--:"}[letter] for letter in alignment)
    return "\n".join([f"| {heading} |", f"{rule}|", *(f"| {' | '.join(row)} |" for row in rows)])


def _entries(data: dict, names: Sequence[str]) -> list[dict]:
    return [data["cases"][name] for name in names if name in data["cases"]]


def _ratio_table(data: dict, names: Sequence[str]) -> str:
    rows = (
        [_what(each), each["against"], *_speeds(each), f"**{_ratio(each)}**", _spread(each)]
        for each in _entries(data, names)
    )
    return _table("What | Against | Ours | Theirs | Ratio | Spread", "llrrrr", rows)


def _headline_table(data: dict, names: Sequence[str]) -> str:
    rows = ([_what(e), e["against"], _ratio(e), _spread(e)] for e in _entries(data, names))
    return _table("What | Against | Times as fast | Spread", "llrr", rows)


def _fact_table(data: dict, names: Sequence[str]) -> str:
    return _table("What | Measured", "ll", ([_what(e), summary(e)] for e in _entries(data, names)))


def _recipe_table(data: dict, names: Sequence[str]) -> str:
    """Takes names such as `training.fast`, which have a case for each seed. The first is 1x."""
    rows, first_seconds = [], None
    for name in names:
        runs = [each for key, each in data["cases"].items() if key.startswith(f"{name}.")]
        if not runs:
            continue
        seconds = statistics.mean(each["ours"][0] for each in runs)
        first_seconds = seconds if name == names[0] else first_seconds
        scores = [each["facts"]["right"] / each["facts"]["examples"] for each in runs]
        rows.append(
            [
                _what(runs[0] | {"smoke": any(each.get("smoke") for each in runs)}),
                str(len(runs)),
                f"**{statistics.mean(scores):.2%}**",
                f"{min(scores):.2%} to {max(scores):.2%}" if len(runs) > 1 else "",
                f"{two_digits(seconds)} s",
                two_digits(seconds / first_seconds) if first_seconds else "",
            ]
        )
    share = f"Share of {names[0].partition('.')[2]}'s time"
    return _table(f"Recipe | Seeds | Test accuracy | Spread | Time | {share}", "lrrrrr", rows)


def _others_behind(data: dict, _: Sequence[str]) -> str:
    """Names every comparison that we lose and that no table shows."""
    shown = shown_names()
    others = {name: e for name, e in data["cases"].items() if "theirs" in e and name not in shown}
    lost = sorted((ratios(e)[0], name) for name, e in others.items() if _is_behind(e))
    listed = ", ".join(f"`{name}` ({two_digits(ratio)}x)" for ratio, name in lost)
    text = f"Of the {len(others)} other comparisons in [figures.json](figures.json), we lose "
    return _wrapped(text + (f"{len(lost)}: {listed}." if lost else "none."))


def _is_behind(entry: dict) -> bool:
    return float(f"{ratios(entry)[0]:.2g}") < 1


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


BLOCKS = {
    "ratios": _ratio_table,
    "headline": _headline_table,
    "facts": _fact_table,
    "recipes": _recipe_table,
    "behind": _others_behind,
    "machine": lambda data, _: _wrapped(f"The machine has {data['machine']}."),
}


def shown_names(kinds: Sequence[str] = ("ratios", "headline", "facts")) -> list[str]:
    """Returns the cases that the pages show in such blocks, in order."""
    blocks = [block for page in PAGES for block in _BLOCK.findall(page.read_text())]
    return [name for _, kind, names, _ in blocks if kind in kinds for name in names.split()]


def filled(page: str, data: dict) -> str:
    """Returns a page's text with its blocks rendered anew. A case never measured gets no row."""

    def block(found: re.Match) -> str:
        opening, kind, names, closing = found.groups()
        return f"{opening}\n{BLOCKS[kind](data, names.split())}\n\n{closing}"

    return _BLOCK.sub(block, page)


def chart(entries: Sequence[dict]) -> str:
    """Draws each ratio as a bar on a logarithmic scale, and its spread as a line."""
    labels, width, line = 470, 900, 32
    powers = [0, *(math.log2(ratio) for each in entries for ratio in ratios(each))]
    least, most = math.floor(min(powers)), math.ceil(max(powers)) + 1
    height = line * (len(entries) + 1)

    def x(ratio: float) -> int:
        return round(labels + (width - labels) * (math.log2(ratio) - least) / (most - least))

    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for power in range(least, most):
        at, shade = x(2**power), "#ddd" if power else "#333"
        tick = f"{2**power}x" if power >= 0 else f"1/{2**-power}"
        parts.append(f'<path d="M{at} 22V{height}" stroke="{shade}"/>')
        parts.append(f'<text x="{at}" y="16" text-anchor="middle">{tick}</text>')
    for number, entry in enumerate(entries, start=1):
        (median, low, high), y = map(x, ratios(entry)), line * number + 12
        what, against = (html.escape(t.replace("`", "")) for t in (_what(entry), entry["against"]))
        colour = "#e0925c" if _is_behind(entry) else "#6ba3d6"
        parts += [
            f'<text x="8" y="{y - 1}">{what}</text>',
            f'<text x="8" y="{y + 11}" font-size="10" fill="#666">against {against}</text>',
            f'<path d="M{x(1)} {y}H{median}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{low} {y}H{high}" stroke="#222" stroke-width="2"/>',
            f'<text x="{max(high, x(1)) + 6}" y="{y + 4}">{_ratio(entry)}</text>',
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def rendered() -> dict[Path, str]:
    """Returns what each page and the chart should hold."""
    data = json.loads(JSON.read_text())
    texts = {page: filled(page.read_text(), data) for page in PAGES}
    return texts | {CHART: chart(_entries(data, shown_names(["ratios"])))}


def main() -> None:
    for path, text in rendered().items():
        if text != path.read_text():
            path.write_text(text)


if __name__ == "__main__":
    main()
