"""Files of jobs, as people, spreadsheets and sacct save them."""

import pytest

from berth.errors import BerthError
from berth.sandbox.nodes import GPU
from berth.simulate import cells, sheet, trace_file
from berth.simulate.cells import DateOrder
from profiles import keys, times
from profiles.times import DAY, HOUR

CLEAN = """\
submitted,duration,pods,gpus,user,queue,priority,limit
2027-03-13T08:00:00Z,5400,2,8,zoë,vision,50,2h
2027-03-13T09:30:00Z,90000,1,1,bo,language,,
"""
FIRST = times.moment("2027-03-13T08:00:00Z")
JOBS = [
    (FIRST, 5400, [(2, 8)], "zoë", "vision", "50", 2 * HOUR),
    (FIRST + 5400, 90_000, [(1, 1)], "bo", "language", None, None),
]
SACCT = """\
JobID|JobName|Submit|Elapsed|AllocTRES|User|Account|Partition|Timelimit|Priority
7|a "b|2027-03-13T08:00:00|01:30:00|cpu=64,gres/gpu=16,mem=512G,node=2|zoë|vision|gpu|02:00:00|90210
7.batch|batch|2027-03-13T08:00:00|01:30:00|cpu=32,gres/gpu=8,mem=256G,node=1||vision|||
8|gone|2027-03-13T09:00:00|00:00:00||bo|language|gpu|UNLIMITED|4
9_1|c|2027-03-13T09:30:00|1-01:00:00|cpu=4,gres/gpu:a100=1,node=1|bo|language|gpu|UNLIMITED|4
"""


def read(text, encoding="utf-8", **more):
    return trace_file.read("jobs.csv", text.encode(encoding), **more)


def facts(trace):
    return [
        (
            job.submitted,
            job.duration,
            [(each.size, dict(each.shape.requests).get(GPU, 0)) for each in job.pod_sets],
            job.submission.creator,
            job.queues[0],
            job.submission.labels.get(keys.PRIORITY),
            job.limit,
        )
        for job in trace.jobs
    ]


def problem(text, **more):
    with pytest.raises(BerthError) as raised:
        read(text, **more)
    return str(raised.value)


HEADING, ONE, TWO = CLEAN.splitlines()
SAVED = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace("5400", "5400,0"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "title and empty rows": f"Jobs of March,,\n\n{HEADING}\n{ONE}\n,,,,,,,\n# a note\n{TWO}\n\n",
    "two files joined": f"{HEADING}\n{ONE}\n{HEADING}\n{TWO}",
    "newest first": f"{HEADING}\n{TWO}\n{ONE}",
    "own headings": CLEAN.replace("submitted,duration", "Submit Time,Run time (s)"),
    "hours": CLEAN.replace("duration", "Duration (h)")
    .replace("5400", "1.5")
    .replace("90000", "25"),
    "clocks": CLEAN.replace("5400", "1:30:00").replace("90000", "25:00:00"),
    "thousands": CLEAN.replace("90000", '"90,000"'),
    "no zone": CLEAN.replace("T0", " 0").replace("Z", ""),
    "another zone": CLEAN.replace("08:00:00Z", "10:00:00+02:00"),
    "month first": CLEAN.replace("2027-03-13T", "3/13/2027 ").replace(":00Z", " AM"),
    "day first": CLEAN.replace("2027-03-13T", "13.03.2027 ").replace(":00Z", ""),
    "since 1970": CLEAN.replace("2027-03-13T08:00:00Z", f"{FIRST:.0f}"),
    "dates as numbers": CLEAN.replace("2027-03-13T08:00:00Z", "46459.3333333").replace(
        "2027-03-13T09:30:00Z", "46459.3958333"
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_like_a_clean_one(form):
    assert facts(read(SAVED[form])) == JOBS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_reads_in_the_encodings_of_spreadsheets(encoding):
    assert facts(read(CLEAN, encoding)) == JOBS


def test_sacct_gives_jobs_without_their_steps():
    trace = read(SACCT)
    assert facts(trace) == [(*JOBS[0][:5], None, 2 * HOUR), JOBS[1]]
    assert dict(trace.jobs[0].pod_sets[0].shape.requests) == {
        "cpu": 32_000,
        "memory": 256 * 2**30,
        GPU: 8,
        "pods": 1,
    }
    assert trace.jobs[0].queues == ("vision", "gpu")
    assert trace.warnings == [
        "jobs that never ran are left out: 1",
        "Slurm's priorities are left out, so each job gets its rule's default",
    ]


def test_sacct_reads_with_commas_and_in_columns():
    with_commas = SACCT.replace('a "b', "a").replace("|", ",")
    assert facts(read(with_commas)) == facts(read(SACCT))
    rows = [line.split("|") for line in SACCT.splitlines()]
    rows.insert(1, ["-" * 40] * len(rows[0]))
    in_columns = "".join(" ".join(f"{cell:>40}" for cell in row) + " \n" for row in rows)
    assert facts(read(in_columns)) == facts(read(SACCT))
    cut = in_columns.replace("mem=512G,node=2", "mem=512G,node=+")
    assert "line 3: AllocTRES" in problem(cut)
    assert "Run sacct with --parsable2" in problem(cut)


def test_gpus_that_do_not_divide_among_the_pods_are_all_kept():
    [job] = facts(read("submitted,duration,pods,total_gpus,queue\n0,60,3,8,a"))
    assert (job[0], job[2]) == (cells.START, [(2, 3), (1, 2)])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("90000", "soon", "duration 'soon' is not a duration such as 5400"),
        ("90000", "1:30", "duration '1:30' may be hours or minutes"),
        ("90000", "", "duration is empty"),
        ("90000", f"{401 * DAY}", "is over the limit of 400 days"),
        (",1,1,", ",0,1,", "pods '0' must be 1 or more"),
        (",1,1,", ",1,-1,", "gpus '-1' is not a number of 0 or more"),
        (",1,1,", ",1,0.5,", "gpus '0.5' is not a whole number"),
        (",1,1,", ",999999,1,", "its 999,999 pods are over the limit"),
        ("language,,", "language,5000,", "priority '5000' is not from 0 to 1000"),
        ("language,,", "language,,,more", "it has 9 cells under 8 headings"),
        ("bo", '"bo', "Check its quotation marks"),
        ("2027-03-13T09:30:00Z", "09:30", "submitted '09:30' is not a time"),
        ("2027-03-13T09:30:00Z", "2027-03-13 09:30 IST", "is not a time"),
        ("2027-03-13T09:30:00Z", "03/04/2027 09:30", "Give --dates day-first or month-first"),
    ],
)
def test_a_bad_row_is_named(old, new, message):
    found = problem(f"{HEADING}\n{ONE}\n{TWO.replace(old, new)}\n")
    assert found.startswith("jobs.csv, line 3: ")
    assert message in found


def test_many_bad_rows_are_counted():
    lines = problem(HEADING + f"\n{ONE.replace('5400', 'x')}" * 25).splitlines()
    assert lines[9].startswith("jobs.csv, line 11: ")
    assert lines[10:] == ["and 15 more bad rows"]


def test_the_order_of_a_date_can_be_given():
    text = "submitted,duration,gpus\n03/04/2027,60,1"
    days = [read(text, order=order).jobs[0].submitted for order in DateOrder]
    assert list(map(times.rfc_3339, days)) == ["2027-04-03T00:00:00Z", "2027-03-04T00:00:00Z"]


def test_a_column_can_be_named():
    text = CLEAN.replace("gpus", "cards")
    assert "name yours with --column gpus=HEADING" in problem(text)
    assert facts(read(text, renamed={"gpus": "cards"})) == JOBS
    assert "has no heading 'card'" in problem(text, renamed={"gpus": "card"})
    assert read(CLEAN.replace("limit", "limt")).warnings == ["these columns are not read: 'limt'"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "jobs.csv is empty"),
        (HEADING, "has no job that ran"),
        ("PK\x03\x04 a workbook", "is not a text file. Save it as CSV."),
        (CLEAN.replace("user", "gpus"), "has two columns 'gpus'"),
        (CLEAN.replace("2027-03-13T09", "2072-03-13T09"), "the jobs on lines 2 and 3"),
        ("JobID|JobName|State\n1|a|FAILED", "Run: sacct --allusers"),
    ],
)
def test_a_file_that_cannot_be_replayed_is_refused(text, message):
    assert message in problem(text)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (sheet, "MAX_BYTES", "is over the limit"),
        (trace_file, "MAX_JOBS", "has over 1 rows"),
        (trace_file, "MAX_PODS", "has over 1 pods"),
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1)
    assert message in problem(CLEAN)
