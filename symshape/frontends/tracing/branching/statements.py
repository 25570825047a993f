"""Rewrites a function so that some of its statements can be run again, once for each path."""

from __future__ import annotations

import ast
import copy
import linecache
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_REPEATABLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.If, ast.For, ast.While, ast.With)
# These leave the statement early, or bind a name in a way that `assigned` would miss.
_OBSTACLES = (
    *_DEFINITIONS, ast.Return, ast.Yield, ast.YieldFrom, ast.Await, ast.Import, ast.ImportFrom,
    ast.Try, ast.Match, ast.Global, ast.Nonlocal,
)  # fmt: skip

# The string stands for an object, which takes its place among the compiled function's constants.
_TEMPLATE = """
with {key!r}.start() as {run}:
    while {run}.is_unfinished:
        STATEMENT
        {run}.finish_side()
"""
_ASSIGNMENT = """
if {name!r} in {run}.variables:
    {name} = {run}.variables[{name!r}]
else:
    {name} = None
    del {name}
"""


class Statement(NamedTuple):
    """A statement of a function, with the local variables that it assigns and all that it names.

    `flags` are the variables that the function reads only in order to branch on them.
    """

    code: CodeType
    line: int
    column: int
    assigned: tuple[str, ...]
    mentioned: tuple[str, ...]
    flags: frozenset[str]

    @property
    def key(self) -> str:
        return f"<statement {self.line}:{self.column}>"


def statements_around(code: CodeType, line: int) -> list[Statement]:
    """The statements around a line that can be run again, innermost first."""
    source = _source_of(code)
    if source is None:
        return []
    found, definition = [], _definition(source, code)
    for node in _walk(definition.body):
        if isinstance(node, _REPEATABLE) and node.lineno <= line <= (node.end_lineno or 0):
            names = [part for part in _walk([node]) if isinstance(part, ast.Name)]
            assigned = {name.id: None for name in names if not isinstance(name.ctx, ast.Load)}
            if _can_repeat(node) and assigned.keys() <= {*code.co_varnames, *code.co_cellvars}:
                mentioned = {part.id: None for part in ast.walk(node) if isinstance(part, ast.Name)}
                variables = (*assigned,), (*mentioned,), _flags(definition)
                found.append(Statement(code, node.lineno, node.col_offset, *variables))
    return found[::-1]


def rewritten(code: CodeType, runners: Mapping[Statement, object]) -> CodeType:
    """The code with each of these statements in a loop that its runner controls.

    A runner's `start()` gives a context manager with `is_unfinished`, `finish_side()`, and the
    `variables` to assign after each side. A variable that is missing from them is deleted.
    """
    compiled, by_key = _compiled(code, frozenset(runners)), {s.key: r for s, r in runners.items()}
    constants = (by_key.get(x, x) if isinstance(x, str) else x for x in compiled.co_consts)
    return compiled.replace(co_consts=tuple(constants))


@lru_cache(maxsize=64)
def _compiled(code: CodeType, statements: Collection[Statement]) -> CodeType:
    source = copy.deepcopy(_source_of(code))
    assert source is not None
    _Wrapper(statements).visit(_definition(source, code))
    compiled = _compile(source, code)
    assert compiled is not None
    return compiled


class _Wrapper(ast.NodeTransformer):
    def __init__(self, statements: Collection[Statement]) -> None:
        self._statements = {(s.line, s.column): s for s in statements}

    def visit(self, node: ast.AST) -> ast.AST:
        node = self.generic_visit(node)
        if not isinstance(node, _REPEATABLE):
            return node
        statement = self._statements.get((node.lineno, node.col_offset))
        if statement is None:
            return node
        run = f"_run_{statement.line}_{statement.column}"
        (wrapper,) = ast.parse(_TEMPLATE.format(key=statement.key, run=run)).body
        loop = next(part for part in ast.walk(wrapper) if isinstance(part, ast.While))
        for name in statement.assigned:
            loop.body += ast.parse(_ASSIGNMENT.format(name=name, run=run)).body
        for part in ast.walk(wrapper):
            ast.copy_location(part, node)
        loop.body[0] = node
        return wrapper


def _walk(nodes: Collection[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and those inside them, outer ones first, without entering another scope."""
    for node in nodes:
        yield node
        if not isinstance(node, (*_SCOPES, *_DEFINITIONS)):
            yield from _walk([*ast.iter_child_nodes(node)])


def _flags(definition: ast.AST) -> frozenset[str]:
    nodes = [*ast.walk(definition)]
    tests: list[ast.expr] = [x.test for x in nodes if isinstance(x, ast.If | ast.IfExp | ast.While)]
    for test in tests:
        if isinstance(test, ast.BoolOp):
            tests += test.values
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            tests.append(test.operand)
    reads = {x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}
    return frozenset({x.id for x in reads} - {x.id for x in reads.difference(tests)})


def _can_repeat(statement: ast.stmt) -> bool:
    is_loop = isinstance(statement, ast.For | ast.While) and not statement.orelse
    obstacles = _OBSTACLES if is_loop else (*_OBSTACLES, ast.Break, ast.Continue)
    parts = [*_walk([statement])]
    # `:=` in a comprehension assigns a variable of the function.
    scopes = (part for part in parts if isinstance(part, _SCOPES))
    has_walrus = any(isinstance(x, ast.NamedExpr) for scope in scopes for x in ast.walk(scope))
    return not has_walrus and not any(isinstance(part, obstacles) for part in parts)


@lru_cache(maxsize=64)
def _source_of(code: CodeType) -> ast.Module | None:
    """The part of its file that defines a function. None unless that compiles to this very code."""
    file = _parsed("".join(linecache.getlines(code.co_filename)))
    if file is None or code.co_name.startswith("<"):
        return None
    own = [node for node in file.body if code.co_firstlineno <= (node.end_lineno or 0)][:1]
    imports = [node for node in file.body if isinstance(node, ast.Import | ast.ImportFrom)]
    futures = [node for node in imports if getattr(node, "module", "") == "__future__"]
    # Imports change the bytecode of a call, but a notebook compiles each statement on its own.
    for header in (imports, futures):
        source = ast.Module([*header, *own], [])
        if _compile(source, code) == code:
            return source
    return None


@lru_cache(maxsize=8)
def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except SyntaxError:  # The file has changed since it was imported.
        return None


def _compile(source: ast.Module, like: CodeType) -> CodeType | None:
    pending = [compile(source, like.co_filename, "exec", dont_inherit=True)]
    for code in pending:
        if (code.co_qualname, code.co_firstlineno) == (like.co_qualname, like.co_firstlineno):
            return code
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return None


def _definition(source: ast.Module, code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef:
    return next(
        node
        for node in ast.walk(source)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and min(part.lineno for part in (node, *node.decorator_list)) == code.co_firstlineno
    )
