import pytest

from symshape.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its status, its output and its errors."""

    def command(*arguments):
        status = main([*map(str, arguments)])
        return status, *capsys.readouterr()

    return command
