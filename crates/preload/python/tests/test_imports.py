import importlib
import sys

import pytest
from _warpgrind.imports import after_import


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    """Writes a module with a name of its own, and returns the name."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        (tmp_path / f"{request.node.name}.py").write_text(source)
        importlib.invalidate_caches()
        return request.node.name

    return write


def test_a_later_import_is_seen_once_when_it_is_complete(module):
    name, seen = module("last = 1"), []
    after_import(name, lambda module: seen.append(module.last))
    assert seen == []
    imported = importlib.import_module(name)
    importlib.reload(imported)
    assert seen == [1]
    assert type(imported.__spec__) is importlib.machinery.ModuleSpec


def test_an_earlier_import_is_seen_at_once(module):
    name, seen = module("last = 1"), []
    importlib.import_module(name)
    after_import(name, lambda module: seen.append(module.last))
    assert seen == [1]


def test_an_import_that_has_begun_is_seen_at_its_end(module):
    source = "from _warpgrind.imports import after_import\nseen = []\n"
    name = module(source + "after_import(__name__, lambda module: seen.append(module.last))\nlast = 1")
    assert importlib.import_module(name).seen == [1]


def test_a_failed_import_is_not_seen(module, monkeypatch):
    name, seen = module("import sys\nlast = sys.is_ready"), []
    after_import(name, lambda module: seen.append(module.last))
    with pytest.raises(AttributeError):
        importlib.import_module(name)
    monkeypatch.setattr(sys, "is_ready", 2, raising=False)
    importlib.import_module(name)
    assert seen == [2]
