"""The history of changes to live work."""

from extender.accounting.changes import MAX_CHANGES, Changes, Entry


def entry(at, value="1", namespace="a", name="Job/train"):
    return Entry(at, namespace, name, "priority", value, "ann")


def test_a_change_is_kept_once_however_often_its_records_are_found():
    changes = Changes()
    made = [entry(10), entry(20, "2"), entry(30), entry(500)]

    news = [changes.add(each) for each in (*made, entry(10.5), entry(9.5), *made)]

    assert news == [True] * 4 + [False] * 6
    assert list(changes) == made


def test_one_namespace_cannot_push_out_the_changes_of_another():
    changes = Changes()
    changes.add(entry(1, name="Job/old"))
    changes.add(quiet := entry(100, namespace="b"))
    for number in range(MAX_CHANGES + 50):
        changes.add(entry(200 + number, str(number)))

    changes.prune(before=50)

    kept = list(changes)
    assert (len(kept), quiet in kept) == (MAX_CHANGES, True)
    assert min(each.at for each in kept if each != quiet) == 251
