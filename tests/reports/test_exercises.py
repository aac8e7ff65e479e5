"""The exercises page, in a browser."""

import time

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from lfekt import Tracer
from lfekt.data.ingest import read_log
from lfekt.reports import exercises
from lfekt.settings import DataSettings
from lfekt.simulation.learners import simulate

MARKUP = '</script><img src=x onerror="document.title=1"> {{ 7 * 7 }} ' + "long" * 40


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """The page and the table of a course in which the key of 1003 is wrong."""
    folder = tmp_path_factory.mktemp("course")
    log = read_log(simulate(200, exercises=24, concepts=3, answers=24)).table
    log = log.with_columns(correct=pl.col("correct") ^ (pl.col("exercise") == "1003").cast(pl.Int8))
    texts = {"exercise": ["1003", "1004"], "text": [MARKUP, "Halve a café bill"], "key": ["<b>", "C"]}
    pl.DataFrame(texts).write_csv(folder / "exercises.csv")
    pl.DataFrame({"concept": ["1", "2"], "name": [MARKUP, "Fractions"]}).write_csv(folder / "names.csv")
    data = DataSettings(exercises=str(folder / "exercises.csv"), concept_names=str(folder / "names.csv"))
    tracer = Tracer.load("starter", data)
    return tracer.exercise_report(log, folder / "page.html", title="Year <7>"), tracer.exercise_table(log)


def written(answers, folder):
    """The page for `student, exercise, correct, concepts`, with a model that knows nothing."""
    log = read_log(answers)
    return exercises.write(log.table.with_columns(p=0.5), log, "Exercises", "none", folder / "page.html")


def listed(page):
    return page.locator("#list-items b").all_inner_texts()


def test_a_wrong_key_comes_first_with_its_evidence(visit, course):
    page = visit(course[0])
    assert page.locator(".tile b").all_inner_texts()[:2] == ["24", "1"]
    card = page.locator("#keys .card")
    for words in "Exercise 1003", "Strong evidence", "Abler students did worse", "Keyed as <b>":
        expect(card).to_contain_text(words)
    abler, _, weaker = (int(each[:-1]) for each in card.locator(".thirds b").all_inner_texts())
    assert abler + 20 < weaker


def test_users_text_stays_text(visit, course):
    page = visit(course[0])
    assert page.title() == "Year <7>" and page.locator("img").count() == 0
    assert page.locator("#keys .text").inner_text() == MARKUP
    assert MARKUP in page.locator("#curves h3").all_inner_texts()


def test_the_list_sorts_and_pages_by_keyboard_and_agrees_with_the_table(visit, course):
    page, table = visit(course[0]), course[1]
    assert listed(page)[0] == table.sort("difficulty")["exercise"][-1]
    page.get_by_role("button", name="Discrimination").press("Enter")
    expect(page.locator("#by-discrimination")).to_have_attribute("aria-sort", "ascending")
    _, answers, right, difficulty, discrimination, _ = table.filter(exercise="1003").row(0)
    cells = page.locator("#list-items tr").first.locator("td").all_inner_texts()
    shown = [float(cell.strip("%").replace("−", "-")) for cell in cells]
    np.testing.assert_allclose(shown[:3], [answers, 100 * right, 100 * difficulty], atol=0.6)
    assert shown[3] == pytest.approx(discrimination, abs=0.006)
    seen = listed(page)
    page.locator("#list").get_by_label("Next exercises").focus()
    for _ in range(2):
        page.keyboard.press("Enter")
        seen += listed(page)
    assert sorted(seen) == table["exercise"].to_list()


def test_every_column_is_within_the_screen(visit, course):
    page = visit(course[0])
    edges = page.locator("#list :is(th, td)").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().right)"
    )
    assert max(edges) < page.viewport_size["width"]


def test_the_list_is_searched_and_filtered(visit, course):
    page = visit(course[0])
    box = page.get_by_label("Search exercises")
    for query, found in {"CAFE halve": ["1004"], "1010": ["1010"], "nothing": []}.items():
        box.fill(query)
        assert listed(page) == found
    expect(page.locator("#list-items")).to_have_text("No exercise matches.")
    box.fill("fractions")
    assert all("Fractions" in row for row in page.locator("#list-items tr").all_inner_texts())
    box.fill("")
    page.get_by_label("Which exercises").select_option("Keys to check")
    assert listed(page) == ["1003"]


def test_a_mark_on_the_chart_leads_to_its_row(visit, course):
    page = visit(course[0])
    page.locator("#scatter path.flags").click()
    assert listed(page) == ["1003"]


def test_paper_has_all_pages_and_their_headings(visit, course):
    page = visit(course[0])
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(listed(page)) == 24
    expect(page.get_by_role("button", name="Difficulty")).to_be_visible()
    page.emulate_media(media="screen")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert len(listed(page)) == 10


def test_a_curve_leaves_out_retries_and_shows_how_those_who_stayed_began(visit, tmp_path):
    stayed = [(f"s{each}", exercise, 1) for each in range(10) for exercise in "ab"]
    left = [(f"l{each}", "a", correct) for each in range(10) for correct in (0, 1)]
    answers = pl.DataFrame([*stayed, *left, ("s0", "c", 0)], ["student", "exercise", "correct"], orient="row")
    page = visit(written(answers.with_columns(concepts=pl.lit("4")), tmp_path))
    expect(page.locator("#curves h3")).to_have_text("Concept 4")
    page.locator("summary").press("Enter")
    assert [row.split("\t") for row in page.locator("details tr").all_inner_texts()[1:]] == [
        ["1", "20", "50%", "33%–67%", "50%"],
        ["2", "10", "100%", "79%–100%", "100%"],
    ]


@pytest.mark.parametrize("concepts", [{}, {"concepts": [""]}])
def test_one_answer_makes_a_page_that_says_what_is_missing(visit, tmp_path, concepts):
    page = visit(
        written(pl.DataFrame({"student": ["a"], "exercise": ["q"], "correct": [1]} | concepts), tmp_path)
    )
    for words in "1 answer by 1 student", "No key can be judged", "No concept has been practised enough":
        expect(page.locator("body")).to_contain_text(words)
    assert listed(page) == ["q"] and page.locator("#list .chip").count() == 0


def test_fifty_thousand_exercises_stay_quick(visit, tmp_path):
    at = np.arange(50_000)
    answers = pl.DataFrame({"student": at % 50, "exercise": at, "correct": at % 3 > 0, "concepts": at % 97})
    path, began = written(answers, tmp_path), time.monotonic()
    page = visit(path)
    page.get_by_label("Search exercises").fill("49999")
    assert listed(page) == ["49999"] and time.monotonic() - began < 15
    assert page.locator("*").count() < 3000 and path.stat().st_size < 5e6
