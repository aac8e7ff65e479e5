import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from lfekt import Tracer
from lfekt.settings import DataSettings
from lfekt.simulation.learners import simulate

NAMES = [
    "García, José",
    "<b>Bold</b></script>",
    "Sam Lee",
    "Sam Lee",
    *(f"Pupil {n}" for n in range(5, 70)),
    "Søren O'Brien",
    "Absent",
]
LOG = simulate(70, 2, exercises=200, concepts=30, answers=70).drop("true_p", "true_skill")
# One student fails at everything, and another has only two answers.
LOG = LOG.with_columns(pl.col("correct") * (pl.col("student") != "1")).filter(
    (pl.col("student") != "5") | (pl.col("order") < 2)
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    roster = {"student": range(1, 72), "name": NAMES, "class": ["7A"] * 30 + ["7B"] * 41}
    pl.DataFrame(roster).write_csv(folder / "roster.csv")
    tracer = Tracer.load("starter", DataSettings(students=str(folder / "roster.csv")))
    return tracer.report(LOG, folder / "class.html", title="<i>Maths</i>"), tracer.mastery_table(LOG)


def test_the_overview_counts_each_class_and_leaves_no_concept_out(visit, made):
    page, table = visit(made[0]), made[1]
    expect(page.locator("h1")).to_have_text("<i>Maths</i>")
    expect(page.locator("#help li").first).to_contain_text("García, José")
    expect(page.get_by_text("1 student on the roster has no answer yet")).to_be_visible()
    page.select_option("#class", label="7A")
    own = table.filter(pl.col("student").cast(int) <= 30)
    expect(page.locator(".tile").first).to_contain_text("of 30")
    averages = own.group_by("concept").agg(pl.col("mastery").mean(), pl.len()).sort("mastery")
    weakest = page.locator("#weakest li").first.inner_text()
    concept, average, started = map(
        int, re.match(r"Concept (\d+)\s+(\d+)%.*?(\d+) of 30", weakest, re.S).groups()
    )
    assert average == pytest.approx(100 * averages["mastery"][0], abs=1)
    assert started == averages.filter(concept=str(concept))["len"].item()
    expect(page.get_by_text(f"1–6 of {len(averages)} concepts")).to_be_visible()


def test_search_finds_what_is_meant(visit, made):
    page = visit(made[0])
    for query, found in (
        ("garcia", ["García, José"]),
        ("sam lee", ["Sam Lee (3)", "Sam Lee (4)"]),
        ("bold", NAMES[1:2]),
        ("soren o’brien", NAMES[-2:-1]),
    ):
        page.get_by_label("Find a student").fill(query)
        assert sorted(page.locator(".grid tbody th").all_inner_texts()) == found
    page.get_by_label("Find a concept").fill("concept 2")
    expect(page.locator(".grid thead a")).to_have_text(["Concept 2"])
    page.get_by_label("Find a student").fill("nobody")
    expect(page.locator(".grid")).to_have_text("No student matches.")


def test_a_student_has_every_concept_with_its_answers_and_the_way_back_keeps_the_place(visit, made):
    page, own = visit(made[0]), made[1].filter(student="9")
    page.get_by_label("Find a student").fill("pupil 9")
    page.locator(".grid tbody a").click()
    expect(page.locator("#detail h2").first).to_be_focused()
    expect(page.locator("#detail h2").first).to_be_in_viewport()
    cards = page.locator(".card:has(svg)")
    expect(cards).to_have_count(len(own))
    for concept, mastery, answers in own["concept", "mastery", "answers"].rows():
        card = cards.filter(has=page.get_by_text(f"Concept {concept}", exact=True))
        assert card.locator("b").inner_text() == f"{100 * mastery:.0f}%"
        assert card.locator(".right, .wrong").count() == answers
    expect(page.locator("#next .card")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.go_back()
    expect(page.locator(".grid tbody a")).to_be_focused()
    expect(page.locator(".grid tbody a")).to_be_in_viewport()

    page.get_by_label("Find a student").fill("pupil 5")
    page.locator(".grid tbody a").click()
    expect(page.locator(".card .chip").first).to_have_text("Too early")
    page.locator(".card:has(svg) h3 a").first.click()
    expect(page.locator("#detail .heading")).to_contain_text("of 70 students started")


def test_the_scrolled_grid_keeps_its_names_and_the_levels_differ_in_grey(visit, made):
    page = visit(made[0])
    grid = page.locator(".grid")
    grid.scroll_into_view_if_needed()
    grid.evaluate("grid => grid.scrollTo(9999, 9999)")
    expect(page.locator(".grid tbody th").last).to_be_in_viewport(ratio=0.9)
    expect(page.locator(".grid thead th").last).to_be_in_viewport(ratio=0.9)
    fills = [
        page.locator(f".guide .level{n}").evaluate("e => getComputedStyle(e).backgroundColor")
        for n in (1, 2, 3)
    ]
    greys = [np.dot(list(map(int, re.findall(r"\d+", fill))), [0.3, 0.59, 0.11]) for fill in fills]
    assert min(np.diff(greys)) > 35
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".grid tbody tr")).to_have_count(70)
    expect(page.locator("#weakest li")).to_have_count(30)


def test_a_quiz_counts_the_whole_class(visit, tmp_path):
    quiz = pl.DataFrame({"student": np.arange(30).repeat(4), "exercise": np.tile([*"abcd"], 30)})
    quiz = pl.concat([quiz, *[quiz.filter(student=0)] * 2])
    quiz = quiz.with_columns(correct=(pl.col("exercise") != "c") & (pl.col("student") % 5 > 0))
    page = visit(Tracer.load("starter").report(quiz, tmp_path / "quiz.html"))
    expect(page.locator("#weakest li").first).to_contain_text(re.compile("^c.*30 of 30 students started"))
    expect(page.locator("p.note")).to_contain_text("rough")
    expect(page.locator("#keys .chip")).to_have_text(["c"])
