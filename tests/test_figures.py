"""The figures in the docs are those that the benchmark saved, rounded and summed up correctly."""

import importlib
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

TOOLS = Path(__file__).parent.parent / "tools"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(TOOLS)
    benchmark, figures, harness = map(
        importlib.import_module, ["benchmark", "figures", "benchmarks.harness"]
    )

# The rounds' ratios are 4, 1.5 and 2.5. The ratio of the medians would be 2.
ENTRY = {"what": "A & B", "against": "C", "ours": [1, 2, 4], "theirs": [4, 3, 10], "count": 2468}


def block(words, cases):
    page = f"<!-- figures: {words} -->\nstale\n<!-- end of figures -->"
    return figures.filled(page, {"cases": cases}).splitlines()[2:-2]


def test_the_docs_are_current_with_the_saved_figures():
    stale = [path.name for path, text in figures.rendered().items() if text != path.read_text()]
    assert not stale, "Run tools/figures.py."


def test_every_case_that_the_docs_show_has_been_measured():
    assert set(figures.shown_names()) <= set(json.loads(figures.JSON.read_text())["cases"])


def test_every_saved_figure_has_a_case_that_measures_it():
    groups = benchmark.GROUPS + benchmark.ONLY_BY_NAME
    names = {name for group in groups for name in benchmark.cases_of(group)}
    assert set(json.loads(figures.JSON.read_text())["cases"]) <= names


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (2, "2.0"),
        (0.996, "1.0"),
        (0.9949, "0.99"),
        (9.96, "10"),
        (23.4, "23"),
        (1264, "1,300"),
        (0.03049, "0.030"),
        (0, "0"),
    ],
)
def test_figures_have_two_significant_digits(value, text):
    assert figures.two_digits(value) == text


@pytest.mark.parametrize(
    ("count", "text"),
    [(None, "2.0 s"), (1880, "940/s"), (1999, "1.0k/s"), (1_999_000, "1.0M/s"), (117e4, "580k/s")],
)
def test_a_rate_takes_its_unit_after_rounding(count, text):
    assert figures.speed([1, 2, 9], count) == text


def test_a_row_has_the_median_and_spread_of_the_rounds_ratios():
    assert block("ratios a.b", {"a.b": ENTRY})[2:] == [
        "| A & B | C | 1.2k/s | 620/s | **2.5x** | 1.5 to 4.0 |"
    ]


def test_a_row_from_a_smoke_test_says_so():
    assert "(provisional)" in block("headline a.b", {"a.b": ENTRY | {"smoke": True}})[2]


def test_counts_stay_exact_and_other_facts_are_rounded():
    entry = {"what": "Opening", "ours": [0.123], "facts": {"requests": 1234, "MB": 57.3}}
    assert block("facts a.b", {"a.b": entry})[2:] == ["| Opening | 0.12 s, 1,234 requests, 57 MB |"]


def test_a_lost_comparison_without_a_row_is_still_named():
    lost = ENTRY | {"ours": ENTRY["theirs"], "theirs": ENTRY["ours"]}
    text = " ".join(block("behind", {"a.won": ENTRY, "a.lost": lost}))
    assert text.startswith("Of the 2 other") and text.endswith("we lose 1: `a.lost` (0.40x).")


def test_a_recipe_is_the_mean_of_its_seeds():
    def run(seconds, right):
        return {"what": "R", "ours": [seconds], "facts": {"right": right, "examples": 10_000}}

    cases = {"t.slow.0": run(600, 9920), "t.quick.0": run(40, 9950), "t.quick.1": run(50, 9960)}
    assert block("recipes t.slow t.quick", cases)[2:] == [
        "| R | 1 | **99.20%** |  | 600 s | 1.0 |",
        "| R | 2 | **99.55%** | 99.50% to 99.60% | 45 s | 0.075 |",
    ]


def test_the_chart_is_valid_and_names_each_case():
    texts = list(ElementTree.fromstring(figures.chart([ENTRY])).itertext())
    assert {"A & B", "against C", "2.5x"} <= set(texts)


def test_a_race_skips_the_first_turn_and_keeps_the_fastest_baseline(tmp_path):
    ours, slow, fast = ([9, 1, 2, 3], [1, 8], [9, 4, 5, 6])
    result = harness.Bench(tmp_path, rounds=3).race(*(iter(t).__next__ for t in (ours, slow, fast)))
    assert (result.ours, result.theirs) == ([1, 2, 3], [4, 5, 6])


def test_saving_a_case_keeps_the_others_but_for_those_that_no_longer_exist(tmp_path):
    path = tmp_path / "figures.json"
    names = ["loader.dali", "loader.gone", "loader.photos", "other.case"]
    path.write_text(json.dumps({"cases": dict.fromkeys(names, "old")}))

    benchmark.save(path, "loader.photos", ENTRY)

    kept = {"loader.dali": "old", "loader.photos": ENTRY, "other.case": "old"}
    assert json.loads(path.read_text())["cases"] == kept
