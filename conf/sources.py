"""What a user's code says and which names it reads, wherever its file lies and however laid out."""

import ast
import copy
import dis
import hashlib
import linecache
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, ModuleType

_LIBRARY_FOLDERS = [
    Path(folder).resolve()
    for folder in (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
]
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module


def digest(content: str | bytes | memoryview) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return f"#{hashlib.sha256(data).hexdigest()[:12]}"


def is_library(module: str | None) -> bool:
    """Tells whether a module is Python's, oppg's or an installed package's."""
    package = str(module).partition(".")[0]
    found = sys.modules.get(str(module)) or sys.modules.get(package)
    if file := getattr(found, "__dict__", {}).get("__file__"):
        return package == "oppg" or _is_installed(file)
    return package in sys.stdlib_module_names


@cache
def _is_installed(file: str) -> bool:
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


@cache  # so that an edit to the file of code that is already loaded changes nothing
def code_digest(code: CodeType) -> str:
    """Digests the source, which every Python reads alike, or else the bytecode."""
    linecache.checkcache(code.co_filename)
    tree, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    if code in compiled:
        spans = [
            ((line, column), (last_line, last_column))
            for line, last_line, column, last_column in code.co_positions()
            if line and last_line and column is not None and last_column
        ]
        # Of the lambdas on one line, it is the innermost whose body holds all that it does.
        for node in reversed([*ast.walk(tree)]):
            if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
                start = node.body.lineno, node.body.col_offset
                end = node.body.end_lineno or 0, node.body.end_col_offset or 0
                inside = [start <= first and last <= end for first, last in spans]
                whole = (node.lineno, node.col_offset), end
                if any(inside) and all(i or s == whole for i, s in zip(inside, spans, strict=True)):
                    return digest(_text(node))
            elif isinstance(node, ast.FunctionDef):
                line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                if (node.name, line) == (code.co_name, code.co_firstlineno):
                    return digest(_text(node))
    return digest(_constant(code))


@cache
def assignments(module: ModuleType) -> dict[str, str]:
    """Digests, for each name, the statements of the module and its classes that assign to it."""
    found: dict[str, str] = {}
    pending: list[ast.AST] = [_tree(getattr(module, "__file__", None) or "")]
    for node in pending:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    found[part.id] = digest(found.get(part.id, "") + ast.unparse(node))
        elif not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)
    return found


@cache
def late_imports(code: CodeType) -> dict[str, str]:
    """Digests the user's modules that a function imports when called, without running them."""
    found = {}
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
        folders, file = None, None
        for word in name.split("."):
            spec = PathFinder.find_spec(word, folders) if word else None
            folders = [*(spec.submodule_search_locations or ())] if spec else []
            file = spec.origin if spec else None
        if file and not _is_installed(file) and name.partition(".")[0] != "oppg":
            found[name] = digest(_text(_tree(file)))
    return found


@cache
def names_read(code: CodeType) -> dict[str, set[str | None]]:
    """Returns the global and free names, each with the attributes or keys that are taken from it.

    None stands for any other use.
    """
    found: dict[str, set[str | None]] = {}
    for each in _nested(code):
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for step, then, last in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
            is_free = step.opname.endswith("DEREF") and step.argval in code.co_freevars
            if is_free or step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                is_key = then.opname == "LOAD_CONST" and last.argrepr == "[]"
                takes = (then.opname == "LOAD_ATTR" or is_key) and isinstance(then.argval, str)
                found.setdefault(step.argval, set()).add(then.argval if takes else None)
    return found


def attributes_named(code: CodeType) -> set[str]:
    return {name for each in _nested(code) for name in each.co_names}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _tree(file: str) -> ast.Module:
    linecache.checkcache(file)
    return _parsed("".join(linecache.getlines(file)))[0]


@cache
def _parsed(source: str) -> tuple[ast.Module, set[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # they were shown when it was imported
            return ast.parse(source), {*_nested(compile(source, "", "exec", dont_inherit=True))}
    except SyntaxError, ValueError:
        return ast.Module([], []), set()


def _text(node: ast.AST) -> str:
    node = copy.deepcopy(node)
    for part in ast.walk(node):
        if isinstance(part, _DEFINITIONS) and ast.get_docstring(part) is not None:
            del part.body[0]
    return ast.unparse(node)


def _constant(value: object) -> str:
    if isinstance(value, frozenset):
        return repr(sorted(map(_constant, value)))
    if not isinstance(value, CodeType):
        return repr(value)
    steps = [
        (step.opname, _constant(step.argval))
        for step in dis.get_instructions(value)
        if step.argval != "__firstlineno__"
    ]
    return repr([value.co_varnames, value.co_argcount, steps])
