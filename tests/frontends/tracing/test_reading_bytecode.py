"""The reading of bytecode, without an array library, so that it runs on every Python."""

import logging
import sys
from types import SimpleNamespace

import pytest

from symshape.frontends.tracing.introspection import bytecode
from symshape.frontends.tracing.introspection.sites import enter


def run(body, **names):
    """Compiled from text, so that pytest leaves its `assert` statements as they are."""
    namespace = {"logging": logging, "__name__": "user", **names}
    exec(f"def function(x=(1, 2)):\n    {body}\n    return x", namespace)
    enter(namespace["function"])


def spy(question):
    """An object that asks a question when it is used, as a symbolic size does; and the answers."""
    namespace = {"__name__": "symshape.spy", "question": question, "answers": []}
    source = """class Spy:
        def __bool__(self):
            answers.append(answer := question())
            return bool(getattr(answer, "passing", False))
        def __contains__(self, item):
            return bool(self)
        def __repr__(self):
            answers.append(question())
            return "5"
    """
    exec(source, namespace)
    return namespace["Spy"](), namespace["answers"]


@pytest.mark.parametrize(
    ("body", "passing"),
    [
        ("assert size", True),
        ("assert size, f'{x} is wrong'", True),
        ("if size: raise ValueError", False),
        ("if not size: raise ValueError", True),
        ("if size or size: raise ValueError", False),
        ("if size and x: raise ValueError", False),
        ("if bool(size): raise ValueError", False),
        ("if 1 in size: raise ValueError", False),
        ("if 1 not in size: raise ValueError", True),
        ("is_bad = bool(size)\n    if is_bad: raise ValueError", False),
        ("is_good = not size\n    assert is_good", False),
        ("is_bad = bool(size); assert not is_bad", False),
        ("is_bad = bool(size); assert x; x = is_bad", None),
        ("for _ in x:\n        if size: raise ValueError", False),
        ("for _ in x:\n        if size and x: raise ValueError", False),
        ("for _ in x:\n        assert size", True),
        ("if size: x = x[1:]\n    else: raise ValueError", True),
        ("if any(size for _ in x): raise ValueError", False),
        ("if size: x = x[1:]", None),
        ("if size: return None", None),
        ("x = x if size else ()", None),
        ("while size: x = x[1:]", None),
        ("x = [item for item in x if size]", None),
        ("if size:\n        x = x[1:]\n        if x: raise ValueError", None),
        ("try:\n        if size: raise ValueError\n    except ValueError: x = ()", None),
    ],
)
def test_checks(body, passing):
    size, checks = spy(bytecode.running_check)
    run(body, size=size)
    assert {check and check.passing for check in checks} == {passing}


@pytest.mark.parametrize(
    ("body", "is_report"),
    [
        ("print(size)", True),
        ("logging.debug(f'{size}')", True),
        ("logging.debug(', '.join(str(size) for _ in x))", True),
        ("logging.debug(', '.join([str(size) for item in x]))", True),
        ("logging.debug(f'{[item for item in x]} {size}')", True),
        ("message = f'{size}'\n    logging.debug(message)\n    assert x, message", True),
        ("message = f'{size}'; assert x, message", True),
        ("try: raise ValueError(f'{size}')\n    except ValueError: pass", True),
        ("x = str(size)", False),
        ("x = [str(size) for _ in x]", False),
        ("key = str(size); x = key", False),
        ("key, other = str(size), 1\n    x = key", False),
        ("key = str(size)\n    x = [key for _ in x]", False),
        ("key = str(size)\n    x = (lambda: key)()", False),
        ("key = copy = str(size)\n    x = copy", False),
        ("if str(size) == '5': x = ()", False),
        ("if str(size) == '5': unused = ()", False),
        ("if str(size) == '5': logging.debug('five'); x = ()", False),
        ("print(end='')\n    x = str(size)", False),
        ("(lambda: print(size) or x)()", True),
        ("if logging.debug and str(size) == '5': x = ()", False),
        ("logging.debug.__name__.count(str(size))", False),
        ("return logging.debug(x[len(str(size))])", False),
        ("for letter in str(size): x = ()", False),
    ],
)
def test_reports(body, is_report):
    size, answers = spy(bytecode.is_writing_a_report)
    run(body, size=size)
    assert {*answers} == {is_report}


@pytest.mark.parametrize(
    ("body", "caught"),
    [
        ("try: str(size)\n    except: pass", {"Exception"}),
        ("try: str(size)\n    except (KeyError, OSError) as e: x = 1", {"KeyError", "OSError"}),
        ("try: str(size)\n    except KeyError: raise\n    except OSError: pass", {"OSError"}),
        ("try: [str(size) for _ in x]\n    except KeyError: pass", {"KeyError"}),
        ("try: [*(str(size) for _ in x)]\n    except KeyError: return", {"KeyError"}),
        ("for _ in x:\n        try: str(size)\n        except KeyError: continue", {"KeyError"}),
        ("try: str(size)\n    except KeyError as error: raise OSError from error", set()),
        ("try: str(size)\n    except ERRORS: pass", {"KeyError", "OSError"}),
        ("try: str(size)\n    finally: x = ()", set()),
        ("with memoryview(b''): str(size)", set()),
    ],
)
def test_handlers(body, caught):
    size, answers = spy(bytecode.caught_errors)
    run(body, size=size, ERRORS=(KeyError, OSError))
    assert answers and all(answer == caught for answer in answers)


@pytest.mark.parametrize(
    ("body", "is_called"),
    [("name(x)", True), ("name(*x)", True), ("x = name", False), ("len([name])", False)],
)
def test_callees(body, is_called):
    answers = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            answers.append(bytecode.is_loading_a_callee(sys._getframe(1)))
            return True

    namespace = {Name("name"): lambda *args: None}
    exec(f"def function(x): {body}", namespace)
    namespace["function"](())
    assert {*answers} == {is_called}


@pytest.mark.parametrize(
    ("body", "is_on_purpose"), [("raise KeyError", True), ("assert not x", True), ("x[9]", False)]
)
def test_errors(body, is_on_purpose):
    with pytest.raises((LookupError, AssertionError)) as raised:
        run(body)
    assert bytecode.is_raised_on_purpose(raised.value) == is_on_purpose


@pytest.mark.parametrize(
    ("test", "is_comparing"),
    [
        ("a is b", True),
        ("a is not b.c", True),
        ("(a if a.c else None) is b", True),
        ("a is (b or None)", True),
        ("type(a).forward is b", False),
        ("a is sys.modules", False),
        ("a is saved", True),
        ("a is None or b is True", False),
        ("type(a) is int", False),
    ],
)
def test_identities(test, is_comparing):
    namespace = {}
    exec(f"import sys\nsaved = None\nfunction = lambda a, b: {test}", namespace)
    frame = SimpleNamespace(f_code=namespace["function"].__code__, f_globals=namespace)
    assert bytecode.compares_identities(frame) == is_comparing
