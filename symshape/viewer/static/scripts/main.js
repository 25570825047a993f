// The page's state, which is the sizes, the chosen tensor and the query, and what follows each.

import { MemoryChart } from "./chart.js";
import { Controls } from "./controls.js";
import { Details } from "./details.js";
import { byId, fill } from "./dom.js";
import { countText, plural } from "./format.js";
import { onLinkChange, readLink, writeLink } from "./link.js";
import { Buffers, LiveMemory } from "./memory.js";
import { Evaluation, Model } from "./model.js";
import { withTiedSizes } from "./nearest.js";
import { PEAK_QUERY, Search } from "./search.js";
import { Table } from "./table.js";
import { Verdict } from "./verdict.js";

const NOTICE_LENGTH = 200; // characters of a link that are quoted

class Page {
  now = null;
  memory = null;
  chosen = null;

  constructor(model) {
    const actions = {
      set: (control, value) => this.change(this.now.sizes.with(control.index, value)),
      slide: (control, value, movesTied) => {
        if (movesTied) this.change(withTiedSizes(model, this.now.sizes, control, value));
        else actions.set(control, value);
      },
      choose: (tensor) => {
        this.choose(tensor, true);
        writeLink(model, this.now.sizes, tensor);
      },
      listPeak: () => {
        this.searchFor(PEAK_QUERY);
        byId("table").focus();
      },
    };
    this.model = model;
    this.buffers = model.memory && new Buffers(model);
    this.search = new Search(model);
    this.controls = new Controls(model, actions);
    this.verdict = new Verdict(model, actions);
    this.table = new Table(model, actions.choose);
    this.details = new Details(model, actions.choose);
    this.chart = new MemoryChart(model, this.buffers, actions);

    const tensorCount = model.tensors.types.filter((t) => model.types[t].sides.length > 0).length;
    const nodeCount = model.nodes.operators.length;
    fill(byId("counts"), `${plural(nodeCount, "node")} · ${plural(tensorCount, "tensor")}`);
    this.listenToSearch();
    onLinkChange(() => this.followLink());
    this.followLink();
  }

  followLink() {
    const { sizes, tensor, ignored } = readLink(this.model);
    const { failure, tensors } = this.model;
    const quoted = ignored.join(", ").slice(0, NOTICE_LENGTH);
    byId("link-notice").hidden = ignored.length === 0;
    fill(byId("link-notice"), `This part of the link does not fit the model: ${quoted}`);
    this.showSizes(sizes);
    this.choose(tensor ?? failure?.operands[0] ?? tensors.outputs[0] ?? null, tensor !== null);
  }

  change(sizes) {
    this.showSizes(sizes);
    writeLink(this.model, sizes, this.chosen);
  }

  showSizes(sizes) {
    const now = (this.now = new Evaluation(this.model, sizes));
    this.memory = now.isLegal && this.buffers ? new LiveMemory(this.buffers, now) : null;
    this.showTable();
    this.controls.show(now);
    this.verdict.show(now);
    this.details.show(now);
    this.chart.show(now, this.memory);
  }

  showTable() {
    const query = byId("search").value.trim();
    const atPeak = () => this.memory?.atPeak().map(({ tensor }) => tensor) ?? [];
    const results = query ? this.search.find(query, this.now, atPeak) : null;
    this.table.show(this.now, results);
    fill(byId("matches"), results && `${countText(results.length)} found`);
  }

  choose(tensor, reveal) {
    this.chosen = tensor;
    this.table.mark(tensor, reveal);
    this.details.select(tensor);
    this.chart.mark(tensor);
  }

  searchFor(query) {
    byId("search").value = query;
    this.table.scrollToStart();
    this.showTable();
  }

  listenToSearch() {
    const field = byId("search");
    field.addEventListener("input", () => {
      this.table.scrollToStart();
      this.showTable();
    });
    field.addEventListener("keydown", (event) => {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      byId("table").focus();
      event.preventDefault();
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === field) return;
      field.focus();
      field.select();
      event.preventDefault();
    });
  }
}

// The page is a global, for the console and for tests.
globalThis.symshape = new Page(new Model(JSON.parse(byId("data").textContent)));
