import shutil
import subprocess
from pathlib import Path

from symshape.cli import main
from tests.oracles.standalone import gcc, load_python

MODEL = str(Path(__file__).parents[1] / "data/models/bert-dynamo.onnx")


def test_python_goes_to_stdout(capsys):
    assert main(["emit", MODEL, "--memory"]) == 0
    module = load_python(capsys.readouterr().out)
    assert module.from_dims(batch=2, seq=3)["input_ids"] == (2, 3)
    assert module.layout_at(batch=2, seq=3).sizes["input_ids"] == 48


def test_the_suffix_chooses_c(tmp_path):
    source = tmp_path / "bert.c"
    options = ["-o", str(source), "--prefix", "bert", "--layout", "batch=1,seq=8"]
    assert main(["emit", MODEL, *options]) == 0
    assert "bert_layout_at" in source.read_text()
    subprocess.run([*gcc(), "-fsyntax-only", source], check=True)


def test_a_refusal_writes_nothing(tmp_path, capsys):
    model = Path(shutil.copy(MODEL, tmp_path))
    for options in (["--prefix", "no good"], ["--layout", "batch=1,seq=65"]):
        assert main(["emit", MODEL, "-o", str(tmp_path / "bert.c"), *options]) == 1
    assert main(["emit", str(model), "-o", str(model)]) == 1
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == Path(MODEL).read_bytes()
    assert "seq <= 64" in capsys.readouterr().err
