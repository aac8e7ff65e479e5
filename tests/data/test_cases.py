"""Small logs that are easily misread. Where lfekt asks, one of the settings that it names must be right."""

import json
import re
import shlex
from datetime import UTC, datetime

import pytest

from lfekt.data.ingest import read_log
from lfekt.errors import LfektError
from lfekt.settings import parse_assignment, resolve

RIIID = "row_id,timestamp,user_id,content_id,content_type_id,user_answer,answered_correctly"
STEPS = "Anon Student Id\tProblem Name\tProblem View\tStep Name\tFirst Transaction Time\tFirst Attempt"


def lines(header, rows):
    return "\n".join([header, *rows])


def text(column, values, outcome=1):
    """A log whose one optional column has these values."""
    return lines(
        f"student,exercise,correct,{column}", (f"a,q{at},{outcome},{x}" for at, x in enumerate(values))
    )


def statement(student, exercise, success, verb="answered"):
    result = {"success": success, "duration": "PT9S"}
    named = {"actor": student, "verb": {"id": f"urn:verbs/{verb}"}, "object": {"id": exercise}}
    return json.dumps(named | {"result": result, "timestamp": f"2024-03-25T10:0{len(exercise)}:00Z"})


# For each: the file, and some columns of its table. An int is the number of distinct values.
READ = {
    "a clock that stands still": (
        "user_id\titem_id\ttimestamp\tcorrect\n1\t10\t0\t0\n1\t10\t0\t1\n1\t10\t0\t1\n1\t20\t0\t0\n1\t10\t0\t1",
        {"correct": [0, 1, 1, 0, 1], "start": [None] * 5},
    ),
    "a row for each concept, milliseconds apart": (
        lines(
            "user_id,item_id,skill,correct,created_at",
            (
                f"u,q{q},{skill},{q % 2},2024-03-25T09:0{q}:47.00{ms}"
                for q in range(3)
                for ms, skill in ((1, "a"), (4, "b"))
            ),
        ),
        {"correct": [0, 1, 0], "concepts": [["a", "b"]] * 3},
    ),
    "Junyi's clock": (
        "user_id,exercise,time_done,correct\n2,b,1410020045000000,false\n2,a,1410020000000000,true",
        {"exercise": ["a", "b"]},
    ),
    "namesakes": (
        "Student,Student ID,Question,Correct\nA,1,q,1\nA,2,q,0\nB,3,q,1",
        {"student": ["1", "2", "3"]},
    ),
    "an empty concept model": (
        f"{STEPS}\tKC (Single-KC)\tKC (Meter)\tKC (Skills)\n"
        "S\tP\t1\ts\t2024-03-25 10:00:20\tcorrect\tall\t.\tadd",
        {"concepts": [["add"]]},
    ),
    "DataShop's row does not break ties": (
        f"Row\t{STEPS}\n1\tS\tP\t1\tb\t2024/3/25 10:00\tcorrect\n2\tS\tP\t1\ta\t2024/3/25 10:00\tincorrect",
        {"exercise": ["P / a", "P / b"]},
    ),
    "Riiid's milliseconds since the first answer": (
        lines(
            RIIID,
            (f"{at},{ms},7,{100 + at},0,2,1" for at, ms in enumerate([0, 45_000, 200_000_000, 200_030_000])),
        ),
        {"end": [datetime.fromtimestamp(seconds, UTC) for seconds in (0, 45, 200_000, 200_030)]},
    ),
    "Riiid's lectures": (
        f"{RIIID}\n0,0,7,100,0,2,0\n1,70000,7,101,1,-1,-1\n2,90000,7,102,0,2,1",
        {"exercise": ["100", "102"]},
    ),
    "newest first": (
        lines(
            "student,exercise,correct,date",
            (f"a,q{n},1,2024-03-2{5 + (n - 1) // 2}" for n in range(6, 0, -1)),
        ),
        {"exercise": ["q1", "q2", "q3", "q4", "q5", "q6"]},
    ),
    "an order that restarts in each quiz": (
        text("order", [1, 2, 3, 1, 2, 3]),
        {"exercise": [f"q{n}" for n in range(6)]},
    ),
    "one quiz taken twice": (
        "student,order,question,correct\na,1,x,0\na,2,y,1\na,1,x,1\na,2,y,1",
        {"exercise": list("xyxy"), "correct": [0, 1, 1, 1]},
    ),
    "numbers joined by semicolons": (
        text("tags", ["4;17", "17", "30;4"]),
        {"concepts": [["17", "4"], ["17"], ["30", "4"]]},
    ),
    "accents composed and not": (
        "student,exercise,skill,correct\nZo\u00e9,q1,g\u00e9o,1\nZoe\u0301,q2,ge\u0301o,0",
        {"student": 1, "concepts": 1},
    ),
    "points out of a maximum": (
        "student,exercise,score,max_score\na,q,1,1\nb,r,1,2\nc,r,2,2\nd,r,-0.5,2",
        {"correct": [1, 0, 1, 0]},
    ),
    "a bad optional cell": (text("response_time", [12, "#VALUE!", 30]), {"answer_time": [12, None, 30]}),
    "a whole number as a float, beside others": (
        text("skill", ["1.0", "1", "1.5"]),
        {"concepts": [["1"], ["1"], ["1.5"]]},
    ),
    "seconds of the day": (text("timestamp", [32_400, 32_460]), {"start": [None, None]}),
    "a column for each question": (
        "user_id,Q1,Q2,Q3,Total Score\ns1,1,0,1,2\ns2,0,,1,1",
        {"exercise": ["Q1", "Q2", "Q3", "Q1", "Q3"], "correct": [1, 0, 1, 0, 1]},
    ),
    "Moodle": (
        "Surname,First name,Email address,State,Started on,Completed,Grade/3.00,Q. 1 /1.00,Q. 2 /2.00\n"
        "A,B,a@example.com,Finished,12 February 2021  1:03 PM,-,2.00,1.00,1.00\n"
        "C,D,c@example.com,In progress,12 February 2021  1:03 PM,-,-,-,-\n"
        "Overall average,,,,,,2.00,1.00,0.50",
        {"correct": [1, 0], "start": [datetime(2021, 2, 12, 13, 3, tzinfo=UTC)] * 2},
    ),
    "Canvas": (
        "name,id,submitted,attempt,11: Why?,2,12: How?,1,n correct,score\n"
        'A,9,2020-05-04 17:06:19 UTC,2,"So, then,\nand so, on, and, on, and, on, and, on",2,,,1,2\n'
        "A,9,2020-03-27 05:02:40 UTC,1,No,1,Thus,1,1,2",
        {"exercise": ["11", "12", "11"], "correct": [0, 1, 1]},
    ),
    "pyKT's sequences": (
        "fold,uid,questions,concepts,responses,selectmasks,is_repeat\n"
        '0,31,"5,5,6,-1","1,2,1,-1","1,1,0,-1","1,1,1,-1","0,1,0,-1"\n1,32,"6,6","1,1","0,0","1,1","0,0"',
        {"exercise": ["5", "6", "6", "6"], "concepts": [["1", "2"], ["1"], ["1"], ["1"]]},
    ),
    "xAPI": (
        lines(
            statement({"account": {"name": "s0"}}, "q", False),
            [
                statement({"mbox": "mailto:s1"}, "qq", True),
                statement({"mbox": "mailto:s1"}, "quiz", True, "completed"),
            ],
        ),
        {"student": ["mailto:s1", "s0"], "correct": [1, 0], "answer_time": [9, 9]},
    ),
    "nested JSON in an array": (
        json.dumps([{"user": {"id": 7}, "item": {"id": "q"}, "correct": True, "tags": [1, 2]}], indent=1),
        {"student": ["7"], "concepts": [["1", "2"]]},
    ),
    "ASSISTments 2015": (
        "user_id,log_id,sequence_id,correct\n5,1003,70,1\n5,1001,70,0\n5,1002,70,1\n6,1004,71,0.5",
        {"exercise": ["70", "70", "70", "71"], "correct": [0, 1, 1, 0]},
    ),
    "pyBKT's layout": (
        "user_id,skill_name,correct\n1,ratio,0\n1,ratio,1\n1,ratio,1",
        {"exercise": ["ratio"] * 3},
    ),
    "-1 for no answer": (
        lines("order_id,user_id,problem_id,correct", (f"{n},0,{n},{n % 3 - 1}" for n in range(90))),
        {"correct": [0, 1] * 30},
    ),
    "ISO durations": (
        text("duration", ["PT12S", "PT1M5S", "PT8.5S", "PT1H0M3S"]),
        {"answer_time": [12, 65, 8.5, 3603]},
    ),
    "durations on a clock, and in words": (
        text("Time taken", ["0:12", "03:01", "1:00:03", "1 min 3 secs"]),
        {"answer_time": [12, 181, 3603, 63]},
    ),
    "hints as yes or no": (text("hints_used", ["false", "true"]), {"hints": [0, 1]}),
    "a line break in the header": (
        'student,exercise,"Comment\n(optional)",correct\na,q1,,1\na,q2,x,0',
        {"correct": [1, 0]},
    ),
    "a quoted comma and an empty last column": (
        'student,unit,exercise,correct,note\na,"Unit 1, Section 2",q1,1,\na,"Unit 1, Section 2",q2,0,',
        {"correct": [1, 0]},
    ),
    "Carnegie Learning's outcomes": (
        lines(
            "Anon Student Id\tTime\tProblem Name\tStep Name\tOutcome",
            (
                f"s\t2024-03-25 10:00:0{at}\tp\t{at}\t{x}"
                for at, x in enumerate(["OK", "ERROR", "JIT", "INITIAL_HINT", "HINT_LEVEL_CHANGE"])
            ),
        ),
        {"correct": [1, 0, 0, 0, 0], "hints": [0, 0, 0, 1, 1]},
    ),
    "quotes that would swallow rows": (
        lines(
            "student\texercise\tinput\tcorrect",
            (
                f"a\tq{at}\t{typed}\t1"
                for at, typed in enumerate(['"the cat', *["x"] * 60, '5"', '"never closed', "x"])
            ),
        ),
        {"exercise": [f"q{at}" for at in range(64)]},
    ),
    "a header that comes again": (
        "student,exercise,correct\na,q1,1\nstudent,exercise,correct\na,q2,0",
        {"correct": [1, 0]},
    ),
    "a correction above the first row": (
        "answer_id,student,exercise,correct,timestamp\n1,a,q1,1,2024-03-05\n2,a,q2,0,2024-03-02\n1,a,q1,0,2024-03-01",
        {"exercise": ["q2", "q1"], "correct": [0, 1]},
    ),
    "an order that starts again on one day": (
        "student,exercise,correct,seq,date\n"
        + "\n".join(f"a,{q}{n},1,{n},2024-03-25" for q in "qr" for n in (1, 2)),
        {"exercise": ["q1", "q2", "r1", "r2"]},
    ),
    "PostgreSQL's arrays": (
        text("tags", ['"{a,""b, c""}"', "{a}", "{}"]),
        {"concepts": [["a", "b, c"], ["a"], []]},
    ),
    "parts of questions, and an average": (
        "student,Q1 (2 marks),Q2_1,Q2.2,Q1 time\na,2,1,0,30\nClass average,1.5,1,0,30",
        {"exercise": ["Q1", "Q2_1", "Q2.2"], "correct": [1, 1, 0]},
    ),
    "fractions and words": (
        "student,exercise,score\na,1,1/2\na,2,1.00 / 1\na,3,Partially correct",
        {"correct": [0, 1, 0]},
    ),
    "a date beside times of day": (
        "student,exercise,correct,Date,Start time,End time\n"
        "a,2,1,2024-03-26,00:01:00,00:02:00\na,1,0,2024-03-25,23:59:00,00:00:20",
        {"exercise": ["1", "2"], "answer_time": [80, 60]},
    ),
    "JavaScript's dates": (
        text("start", ["Fri Mar 01 2024 09:00:00 GMT+0100 (Central European Standard Time)"]),
        {"start": [datetime(2024, 3, 1, 8, tzinfo=UTC)]},
    ),
    "a list of answers for each student": (
        json.dumps({"student": "a", "answers": [{"question": q, "correct": q == "y"} for q in "yx"]}),
        {"exercise": ["y", "x"], "correct": [1, 0]},
    ),
    "xAPI's scores": (
        "\n".join(
            json.dumps(json.loads(statement({"mbox": "a"}, "q" * n, None)) | {"result": {"score": score}})
            for n, score in enumerate(
                [{"raw": 1, "max": 2}, {"raw": 2, "max": 2}, {"scaled": 1, "raw": 2, "max": 2}], 1
            )
        ),
        {"correct": [0, 1, 1]},
    ),
}

# The same, with the setting that is right.
ASKED = {
    "a length beside each id": (
        "501,2\n3,7\n9001,9002\n1,0\n502,1\n7\n9002\n1",
        "format=4-line-concepts-first",
        {"student": ["501", "501", "502"], "concepts": [["3"], ["7"], ["7"]]},
    ),
    "the day of enrolment beside the clock": (
        lines(
            "student_id,start_date,question_id,correct,timestamp",
            (f"a,2024-09-02,q{n},1,2024-10-1{n} 09:00:05" for n in (3, 2, 1)),
        ),
        "columns.timestamp=timestamp",
        {"exercise": ["q1", "q2", "q3"]},
    ),
    "a clock under an unknown name": (
        text("when", [1410020045, 1410020000]),
        "columns.timestamp=when",
        {"exercise": ["q1", "q0"]},
    ),
    "two columns for the exercise": (
        "student,item_id,problem_id,correct\na,1,p,1\na,2,p,0",
        "columns.exercise=problem_id",
        {"exercise": ["p", "p"]},
    ),
    "two columns for the outcome": (
        "student,item,result,score\na,1,1,1\na,2,0,1",
        "columns.correct=result",
        {"correct": [1, 0]},
    ),
    "bars in concepts' names": (
        text("skill", ["solve |x| = a", "P(A|B)"]),
        "concept_separator=",
        {"concepts": [["solve |x| = a"], ["P(A|B)"]]},
    ),
    "names joined by semicolons": (
        text("skill", ["ratio;area", "ratio"]),
        "concept_separator=;",
        {"concepts": [["area", "ratio"], ["ratio"]]},
    ),
    "names joined by commas": (
        text("skill", ['"ratio, area"', "ratio"]),
        "concept_separator=,",
        {"concepts": [["area", "ratio"], ["ratio"]]},
    ),
    "a duration with no unit": (
        text("duration", [4200, 9000, 800]),
        "columns.answer_ms=duration",
        {"answer_time": [4.2, 9, 0.8]},
    ),
    "a column called time": (text("time", [5, 40]), "columns.answer_time=time", {"answer_time": [5, 40]}),
    "numbers that would reorder the rows": (
        text("timestamp", [40_000, 32_400]),
        "columns.timestamp=",
        {"exercise": ["q0", "q1"]},
    ),
    "milliseconds since some moment": (
        text("start", [5, 45_000, 2_000_000_000]),
        "time_format=milliseconds",
        {"start": 3},
    ),
    "the id of the option chosen": (
        "student,exercise,answer_id,correct\na,q,3,0\na,q,3,0\nb,q,3,0",
        "columns.id=",
        {"correct": [0, 0, 0]},
    ),
    "an order that is shared, in no sequence": (
        text("order", [3, 5, 3, 4, 1, 5, 4]),
        "columns.order=order",
        {"exercise": ["q4", "q0", "q2", "q3", "q6", "q1", "q5"]},
    ),
    "a column of something else": (
        text("hints", ["try x", "try y", "add"]),
        "columns.hints=",
        {"hints": [None] * 3},
    ),
    "questions that each quiz numbers": (
        "student,quiz,question,correct\na,Sums,1,1\na,Areas,1,0",
        "columns.quiz=quiz",
        {"exercise": ["Sums / 1", "Areas / 1"]},
    ),
    "-1 for wrong": (
        lines("student,exercise,correct", (f"a,{at},{at % 2 * 2 - 1}" for at in range(20))),
        "pass_mark=0",
        {"correct": [0, 1] * 10},
    ),
    "the day first": (
        text("start", ["01/02/2024", "03/02/2024"]),
        "day_first=true",
        {"start": [datetime(2024, 2, day, tzinfo=UTC) for day in (1, 3)]},
    ),
}


def assert_has(table, expected):
    for column, values in expected.items():
        assert (table[column].n_unique() if isinstance(values, int) else table[column].to_list()) == values


def given(*assignments):
    return resolve(*map(parse_assignment, assignments)).data


@pytest.mark.parametrize("case", READ)
def test_a_log_is_read_rightly(case, tmp_path):
    content, expected = READ[case]
    (tmp_path / "log.txt").write_text(content + "\n")
    log = read_log(tmp_path)
    assert_has(log.table, expected)
    assert log.report.reasons.keys() <= {"not an answer"}
    assert read_log(tmp_path, saved=log.reading).table.equals(log.table)


@pytest.mark.parametrize("case", ASKED)
def test_a_question_names_settings_that_all_work(case, tmp_path):
    content, right, expected = ASKED[case]
    (tmp_path / "log.txt").write_text(content + "\n")
    with pytest.raises(LfektError) as stopped:
        read_log(tmp_path)
    named = [shlex.split(each)[0] for each in re.findall(r"--set ('[^']*'|\S+)", str(stopped.value))]
    logs = {setting: read_log(tmp_path, given(setting)) for setting in named}
    assert_has(logs[f"data.{right}"].table, expected)
    for log in logs.values():  # and it is not asked again
        assert read_log(tmp_path, saved=log.reading).table.equals(log.table)


@pytest.mark.parametrize(
    ("content", "setting", "expected"),
    [
        ("student,exercise,score\na,1,59\na,2,60\na,3,100%", "pass_mark=60", {"correct": [0, 1, 1]}),
        ("student,exercise,score\na,1,0\na,2,1\na,3,2", "pass_mark=2", {"correct": [0, 0, 1]}),
        (
            text("start", ["03|25|24"] * 3),
            "time_format=%m|%d|%y",
            {"start": [datetime(2024, 3, 25, tzinfo=UTC)] * 3},
        ),
        (
            text("start", ["2024-07-01 10:00 BST"]),
            "timezone=Europe/London",
            {"start": [datetime(2024, 7, 1, 9, tzinfo=UTC)]},
        ),
        (
            text("start", [f"24-03-{day}" for day in (13, 14, 15)]),
            "time_format=%y-%m-%d",
            {"start": [datetime(2024, 3, day, tzinfo=UTC) for day in (13, 14, 15)]},
        ),
        (
            "student,exercise,correct,start,Tag\na,1,1,09:00,x\na,2,0,08:00,x",
            "columns.start=",
            {"correct": [1, 0]},
        ),
        ("student,Q1,Q2,Q3 (bonus)\na,1,0,1", "questions=Q.*", {"correct": [1, 0, 1]}),
        ("student,alpha,beta\na,1,0", "questions=alpha|beta", {"exercise": ["alpha", "beta"]}),
    ],
)
def test_a_question_names_the_setting_whose_value_only_the_user_knows(content, setting, expected, tmp_path):
    (tmp_path / "log.csv").write_text(content)
    with pytest.raises(LfektError, match=f"data.{setting.partition('=')[0]}="):
        read_log(tmp_path)
    assert_has(read_log(tmp_path, given(f"data.{setting}")).table, expected)
