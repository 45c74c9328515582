import json
import sys
import weakref

import pytest
from _warpgrind import arrays
from _warpgrind.arrays import Array
from _warpgrind.triton import without_lines_in_assembly


class Other:
    pass


def found(text):
    return [(entry["name"], entry["address"], entry["array"]["shape"]) for entry in json.loads(text)]


def launch_from_c(*_):
    """Stands for a function of C, which has no frame of its own."""
    return arrays._encode(*arrays._named_values(sys._getframe(1)))


def test_only_the_variables_of_the_call_are_read():
    x, y, unused = (Array(address, "torch.float32", 4, (2, 3)) for address in [16, 32, 48])
    pair = [1, y]
    assert unused
    text = launch_from_c(
        x,
        pair,
    )
    assert found(text) == [("x", 16, [2, 3]), ("pair[1]", 32, [2, 3])]
    assert json.loads(text)[0]["array"]["element"] == "float32"


def test_a_frame_keeps_nothing_alive_that_was_read():
    other = Other()
    alive = weakref.ref(other)
    launch_from_c(other)
    del other
    assert alive() is None


def test_the_programs_own_copy_of_its_locals_stays_whole():
    x = Array(16, "int8", 1, ())
    copy = locals()
    launch_from_c(x)
    assert copy["x"] is x


@pytest.mark.parametrize(("variable", "expected"), [("bound_args", [("x_ptr", 16, [])]), ("renamed", [])])
def test_another_version_of_a_launcher_gives_no_arrays(variable, expected):
    scope = {"read": arrays.read, "x": Array(16, "int8", 1, ())}
    source = f"def run():\n    {variable} = {{'x_ptr': x, 'n': 1}}\n    return read()"
    exec(compile(source, "/venv/triton/runtime/jit.py", "exec"), scope)  # noqa: S102
    assert found(scope["run"]()) == expected


def test_inline_assembly_gets_the_line_before_it():
    ptx = ".loc 1 7 2\n// begin inline asm\n\t.loc\t1 7 2\nmov;\n\t.loc\t1 8 2\nld;\n// end inline asm\n.loc 1 9 2\n"
    assert (
        without_lines_in_assembly(ptx) == ".loc 1 7 2\n// begin inline asm\nmov;\nld;\n// end inline asm\n.loc 1 9 2\n"
    )
