import lmdb
import pytest

VIEWS = ["kernel", "python with landlock", "python alone"]


@pytest.fixture(autouse=True)
def data_set(project):
    with lmdb.open(str(project / "train")) as database, database.begin(write=True) as transaction:
        transaction.put(b"old", b"1")


@pytest.mark.parametrize("view", VIEWS)
def test_data_sets_are_read_extended_and_created(protected, view):
    program = """
import lmdb, os
def keys(*args, **options):
    with lmdb.open(*args, **options) as database, database.begin() as transaction:
        assert isinstance(database, lmdb.Environment)
        return b",".join(key for key, _ in transaction.cursor()).decode()
print(keys("train", readonly=True))
for path, is_folder in (("train", True), ("fresh", True), ("single.mdb", False)):
    with lmdb.Environment(path, 1 << 20, is_folder) as database:
        with database.begin(write=True) as transaction:
            transaction.put(b"new", b"2")
    print(keys(path=path, subdir=is_folder, readonly=True))
"""
    result = protected(program, view=view)
    assert result.stdout == "old\nnew,old\nnew\nnew\n", result.stderr


@pytest.mark.parametrize("view", VIEWS[:2])
def test_a_large_data_set_is_read_without_a_copy(protected, project, tmp_path, view):
    with open(project / "train/data.mdb", "r+b") as data:
        data.truncate(2 << 30)
    result = protected("import lmdb; print(lmdb.open('train').begin().get(b'old'))", view=view)
    assert result.stdout == "b'1'\n", result.stderr
    assert not list((tmp_path / "scratch/files").rglob("data.mdb"))
    assert "opened read-only" in (tmp_path / "scratch/notices").read_text()
