import pytest

from streamdet.numerics.cache import compute_source_digest

SOURCES = {
    "streamdet/__init__.py": "",
    "streamdet/kernel.py": "from streamdet.nested import (\n    constants,\n)\n",
    "streamdet/nested/__init__.py": "",
    "streamdet/nested/constants.py": "from streamdet.nested.limits import MAX_ROWS\n",
    "streamdet/nested/limits.py": "MAX_ROWS = 1\n",
    "streamdet/unrelated.py": "",
}


def compute_digest(source_root, sources):
    for name, source in sources.items():
        (source_root / name).parent.mkdir(parents=True, exist_ok=True)
        (source_root / name).write_text(source)
    return compute_source_digest("streamdet.kernel", source_root)


@pytest.mark.parametrize("edited_file", list(SOURCES)[1:])
def test_digest_changes_with_every_transitive_import_and_nothing_else(tmp_path, edited_file):
    original = compute_digest(tmp_path / "original", SOURCES)
    edited = compute_digest(tmp_path / "edited", SOURCES | {edited_file: SOURCES[edited_file] + "# edit\n"})
    assert (edited == original) == (edited_file == "streamdet/unrelated.py")
