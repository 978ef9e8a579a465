"""A pytest plugin that lists, in the file named by --unreached, the package's kernels that a run did not reach."""

import ast
import gc
import inspect
from pathlib import Path

from numba.extending import is_jitted

import dmvf

DECORATORS = {"kernel", "inlined", "uncounted"}
PACKAGE = Path(dmvf.__file__).parent


def pytest_addoption(parser):
    parser.addoption("--unreached", type=Path)


def pytest_sessionfinish(session):
    names = (f"{path.relative_to(PACKAGE)}: {name}\n" for path, name in sorted(written() - reached()))
    session.config.getoption("unreached").write_text("".join(names))


def written():
    """The source also shows the kernels that functions make, and those in modules that nothing imported."""
    return {
        (path, node.name)
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef) and DECORATORS & set(map(ast.unparse, node.decorator_list))
    }


def reached():
    """Return the kernels that were compiled or loaded, and those that they call."""
    waiting, found = [value for value in gc.get_objects() if is_jitted(value) and value.signatures], set()
    while waiting:
        function = waiting.pop().py_func
        if (place := (Path(inspect.getfile(function)), function.__name__)) not in found:
            found.add(place)
            waiting += filter(is_jitted, map(function.__globals__.get, function.__code__.co_names))
    return found
