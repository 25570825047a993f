"""The size of a model's page, and how fast it opens and follows: python -m benchmarks.view."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import symshape as ss
from tests.oracles.browser import chromium

# Milliseconds from the start of the navigation until a frame with the table has been drawn.
_OPENED = """() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => {
  done(document.querySelector("#rows .now") ? performance.now() : null);
})))"""

# Milliseconds for each move of a slider, from its event until the next frame has been drawn.
# The move is made at the start of a frame, so no time is spent waiting for one.
_MOVES = """async (slider) => {
  const times = [];
  for (let move = 1; move <= 40; move++) {
    await new Promise(requestAnimationFrame);
    const start = performance.now();
    slider.value = +slider.min + ((slider.max - slider.min) * move) / 40;
    slider.dispatchEvent(new Event("input"));
    await new Promise((done) => scheduler.postTask(done, { priority: "user-blocking" }));
    times.push(performance.now() - start);
  }
  return times;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="tests/data/models/llama-80l-ts.onnx")
    parser.add_argument("--dim", default="seq", help="the slider to move")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    engine = ss.from_onnx(args.model)
    start = time.process_time()
    page = ss.view(engine)
    seconds = time.process_time() - start
    print(f"{len(page.html.encode()) / 1e6:.2f} MB, made in {seconds:.2f} s")

    openings, rounds = [], []
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page.save(path := Path(folder, "page.html"))
        for _ in range(args.rounds):
            tab = browser.new_page(viewport={"width": 1440, "height": 900})
            tab.goto(path.as_uri())
            openings.append(tab.evaluate(_OPENED))
            rounds.append(tab.get_by_role("slider", name=args.dim, exact=True).evaluate(_MOVES))
            tab.close()
    moves = [min(times) for times in zip(*rounds, strict=True)]
    print(f"Each time is the least of {args.rounds} rounds, each in a new tab.")
    print(f"It opens in {min(openings):.0f} ms.")
    print(f"A move takes {statistics.median(moves):.1f} ms; the slowest, {max(moves):.1f} ms.")


if __name__ == "__main__":
    main()
