"""The size of a model's page, and how fast it opens and follows: python -m benchmarks.view."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import symshape as ss
from tests.oracles.browser import chromium

# Waits until a frame has been drawn, and gives the milliseconds since the navigation began.
_OPEN = """() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => {
  done(document.querySelector("#rows .now") ? performance.now() : null);
})))"""

# Moves a slider once in each frame, from one end to the other.
_DRAG = """async (slider, moves) => {
  for (let move = 1; move <= moves; move++) {
    slider.value = +slider.min + ((slider.max - slider.min) * move) / moves;
    slider.dispatchEvent(new Event("input"));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  }
}"""
_MOVES = 30


def measure(browser, path: Path, dim: str) -> dict[str, float]:
    """Milliseconds in a new tab. CPU times are the main thread's: script, layout and painting."""
    tab = browser.new_page(viewport={"width": 1440, "height": 900})
    session = tab.context.new_cdp_session(tab)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def cpu_time() -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    def cpu_times_by_process() -> dict[int, float]:
        found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        return {process["id"]: 1000 * process["cpuTime"] for process in found}

    earlier = cpu_times_by_process()
    tab.goto(path.as_uri())
    times = {"Opening, by the clock": tab.evaluate(_OPEN), "Opening, CPU": cpu_time()}
    spent = (now - earlier.get(process, 0) for process, now in cpu_times_by_process().items())
    times["Opening, CPU of all the browser's processes"] = sum(spent)
    slider = tab.get_by_role("slider", name=dim, exact=True).element_handle()
    before = cpu_time()
    slider.evaluate(_DRAG, _MOVES)
    times["A move of the slider, CPU"] = (cpu_time() - before) / _MOVES
    tab.close()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="tests/data/models/llama-80l-ts.onnx")
    parser.add_argument("--dim", default="seq", help="the slider to move")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    engine = ss.from_onnx(args.model)
    start = time.process_time()
    page = ss.view(engine)
    seconds = time.process_time() - start
    print(f"{len(page.html.encode()) / 1e6:.2f} MB, made in {seconds:.2f} s")

    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page.save(path := Path(folder, "page.html"))
        rounds = [measure(browser, path, args.dim) for _ in range(args.rounds)]
    for title in rounds[0]:
        print(f"{title}: {min(times[title] for times in rounds):.1f} ms")


if __name__ == "__main__":
    main()
