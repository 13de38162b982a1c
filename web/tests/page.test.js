// Uses the page as a visitor would, on SwiftShader.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { choose, download, ending, visit } from "./browser.js";

const MINUTE = 60_000;

function surveyed(page) {
  return page.locator("#count", { hasText: /to run/ }).or(page.locator("#problem p")).waitFor();
}

async function assertChecks(page, filter, isChosen) {
  await choose(page, "check");
  const names = await page.getByRole("checkbox").evaluateAll((boxes) => boxes.map((box) => box.value));
  const suites = names.filter(isChosen);
  await choose(page, "check", suites);
  await page.getByLabel("Only cases with").fill(filter);
  assert.match(await page.textContent("#adapter"), /swiftshader.*runs on the CPU/);
  await page.click("#start");
  const status = await ending(page, 30 * MINUTE);
  assert.equal(await page.textContent("#problem"), "");
  assert.match(status, /^Finished: \d+ ok, 0 skipped, 0 error, 0 wrong/);

  const { results, report } = await download(page);
  assert.ok(results.complete && results.rows.every((row) => row.accuracy));
  assert.deepEqual([...new Set(results.rows.map((row) => row.suite))], suites);
  assert.equal(await page.locator("tbody tr").count(), results.rows.length);
  assert.match(report, /swiftshader/);
  return results;
}

async function storedScore() {
  return JSON.parse(await readFile(new URL("../../crates/bench/src/score/h200.json", import.meta.url), "utf8"));
}

async function copiedScore(page) {
  await page.getByRole("button", { name: "Copy as Markdown" }).click();
  await page.getByText("Copied.").waitFor();
  return page.evaluate(() => navigator.clipboard.readText());
}

test("Run with the defaults gives the score, which on a CPU has no ratios", () =>
  visit({}, async (page) => {
    await page.click("#start");
    assert.match(await ending(page, 10 * MINUTE), /^Finished: 10 ok, 0 skipped/);
    assert.equal(await page.textContent("#problem"), "");
    assert.equal(await page.locator("#score tbody tr").count(), 10);
    assert.match(await page.textContent("#score"), /swiftshader.*subgroup tier.*No score: this ran on the CPU/);
    const markdown = await copiedScore(page);
    assert.match(markdown, /^\| *dense *\|.*FLOP\/s/m);
    assert.doesNotMatch(markdown, /vs H200/);
    assert.equal((await download(page)).results.score.lines.length, 10);
  }));

test("a GPU's score has ratios to the H200, and names are shown as text", () =>
  visit({ width: 360 }, async (page) => {
    const results = await storedScore();
    results.devices[0].name = "<b>half</b> as fast";
    results.rows = results.rows.filter((row) => row.suite !== "model");
    for (const { timing } of results.rows) {
      timing.samples_ms = timing.samples_ms.map((ms) => 2 * ms);
      for (const key in timing) if (/^(?!samples).*_ms$/.test(key)) timing[key] *= 2;
    }
    await page.evaluate((kept) => sessionStorage.setItem("wgsparse run", JSON.stringify(kept)), {
      verdict: "Finished",
      results,
    });
    await page.reload();
    await ending(page);
    assert.match(await page.textContent("#score"), /on <b>half<\/b> as fast.*Score: 0.500× an H200/);
    assert.deepEqual(await page.locator("#score td:last-child").allTextContents(), Array(10).fill("0.500×"));
    assert.match(await copiedScore(page), /vs H200.*Score: 0.500× an H200/s);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  }));

test("a GPU gets the H200's cases within its own limits, and no score for a wrong result", () => {
  // SwiftShader would take very long over these sizes, so it poses as a GPU that computes nothing.
  const prelude = () => {
    Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
    GPUComputePassEncoder.prototype.dispatchWorkgroups = () => {};
    const { createBindGroup } = GPUDevice.prototype;
    GPUDevice.prototype.createBindGroup = function (descriptor) {
      for (const { resource } of descriptor.entries) console.info(resource.size ?? resource.buffer.size);
      return createBindGroup.call(this, descriptor);
    };
  };
  return visit({ prelude }, async (page) => {
    const bindingBytes = [];
    page.on("console", (message) => bindingBytes.push(Number(message.text())));
    await page.click("#start");
    assert.match(await ending(page, 10 * MINUTE), / 1 wrong/);
    assert.ok(bindingBytes.some((bytes) => bytes > 2 ** 27));
    assert.equal(await page.textContent("#score"), "");
    assert.ok(await page.isHidden("#copy"));
    assert.deepEqual((await download(page)).results.rows[0].case, (await storedScore()).rows[0].case);
  });
});

// SwiftShader compiles slowly, on one core for each browser, and keeps nothing. So each suite runs in one type.
test("every suite's check passes, and the command reads the file", async () => {
  const otherwise = "dtype=bf16";
  const filters = { moe: "dtype=f16", "grouped-gemm": "dtype=f32", csr: "dtype=f32", dense: "dtype=f32", sigma: "" };
  const check = (filter) =>
    visit({}, (page) => assertChecks(page, filter, (suite) => (filters[suite] ?? otherwise) === filter));
  const runs = await Promise.all([...new Set([otherwise, ...Object.values(filters)])].map(check));
  const withSubgroups = new Set(runs.flatMap(({ rows }) => rows.filter((row) => row.tier === "subgroup").map((row) => row.suite)));
  for (const suite of ["gelu-sparse", "moe", "csr", "blocksparse"]) assert.ok(withSubgroups.has(suite), suite);
});

const WITHOUT_SUBGROUPS = [
  {
    name: "no subgroups",
    note: /^$/,
    prelude: () => {
      const { values } = GPUSupportedFeatures.prototype;
      GPUSupportedFeatures.prototype.values = function () {
        return values.call(this).filter((feature) => feature !== "subgroups");
      };
    },
  },
  {
    name: "subgroups but no subgroup_id",
    note: /^subgroups are not used.*compiling probe\/subgroups.wgsl/,
    prelude: () => {
      const { createShaderModule } = GPUDevice.prototype;
      GPUDevice.prototype.createShaderModule = function ({ code }) {
        return createShaderModule.call(this, { code: code.replace("@builtin(subgroup_id)", "@builtin(unknown)") });
      };
    },
  },
  {
    name: "subgroups that shuffle wrongly",
    note: /^subgroups are not used.*thread 1 saw/,
    prelude: () => {
      const { createShaderModule } = GPUDevice.prototype;
      GPUDevice.prototype.createShaderModule = function ({ code }) {
        return createShaderModule.call(this, { code: code.replace("subgroupShuffleXor", "subgroupShuffle") });
      };
    },
  },
  {
    name: "subgroups of another size than it reports",
    note: /^subgroups are not used.*have 4 lanes, but the adapter reports 32..=32/,
    prelude: () => {
      for (const name of ["subgroupMinSize", "subgroupMaxSize"]) {
        Object.defineProperty(GPUAdapterInfo.prototype, name, { value: 32 });
      }
    },
  },
];

for (const { name, note, prelude } of WITHOUT_SUBGROUPS) {
  test(`a browser with ${name} runs the portable kernels`, () =>
    visit({ prelude }, async (page) => {
      const { rows } = await assertChecks(page, "dtype=f32", (suite) => suite === "gelu-sparse");
      assert.ok(rows.every((row) => row.tier === "portable"));
      assert.match(await page.textContent("#notes"), note);
    }));
}

test("a benchmark runs by keyboard at a phone's width, and is plotted beside the H200", () =>
  visit({ width: 360 }, async (page) => {
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    await page.locator("#start:enabled").waitFor();
    await press("Tab", "ArrowDown", "ArrowDown", "Tab", "Tab");
    await surveyed(page);
    for (const box of await page.getByRole("checkbox", { disabled: false }).all()) {
      await press("Tab");
      if ((await box.getAttribute("value")) !== "sigma") await press("Space");
    }
    await press("Tab", "Enter");
    assert.match(await ending(page), /^Finished: 24 ok/);

    const plot = page.getByRole("img", { name: "speed-up", exact: true });
    const svg = decodeURIComponent(await plot.getAttribute("src"));
    assert.match(svg, /over A: NVIDIA H200/);
    // A third of the rows are of the variant that users run, and the others of its baselines.
    assert.match(svg, /\d of 8 won/);
    assert.doesNotMatch(svg, /cpu/);
    assert.ok(await plot.evaluate((image) => image.naturalWidth > 0));
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

    const { results, comparison } = await download(page, () => press("Tab", "Enter"));
    assert.ok(results.devices[0].copy_gb_per_s > 0);
    // The quickest call takes far less than a tick of the browser's clock.
    assert.ok(results.rows.every((row) => row.timing.min_ms > 0));
    assert.ok(results.rows.some((row) => row.timing.median_ms < 0.02));
    assert.match(comparison, /sigma/);
  }));

test("a run shows rows as they come, and keeps them through double clicks, a reload and going back", () =>
  visit({}, async (page) => {
    const rows = page.locator("tbody tr");
    await choose(page, "quick", ["grouped-gemm", "blocksparse"]);
    await page.dblclick("#start");
    await rows.first().waitFor();
    assert.match(await page.textContent("#step"), /^\d+ of \d+: /);
    assert.equal(page.workers().length, 1);
    await page.dblclick("#stop", { delay: 100 });
    assert.match(await ending(page), /^Stopped: [1-9]\d* ok/);
    assert.match(await page.textContent("#plots"), /No case of this run matches/);
    const { results } = await download(page);
    assert.ok(!results.complete && results.rows.every((row) => row.timing.median_ms > 0));

    const shown = async () => [await ending(page), await page.textContent("#plots"), await rows.allTextContents()];
    const before = await shown();
    await page.reload();
    assert.deepEqual(await shown(), before);
    await page.goto("about:blank");
    await page.goBack();
    assert.deepEqual(await shown(), before);

    await page.click("#start");
    await page.click("#stop");
    assert.match(await ending(page), /^Stopped: no case was done. These are the previous run's/);
    assert.deepEqual((await download(page)).results, results);

    // A reload in the middle of a run keeps its finished cases.
    await choose(page, "check", ["gelu-sparse", "blocksparse"]);
    await page.click("#start");
    await page.getByRole("heading", { name: "gelu-sparse" }).waitFor();
    await page.reload();
    assert.match(await ending(page), /^Stopped: [1-9]\d* ok/);
    assert.equal((await download(page)).results.preset, "check");
  }));

test("results that cannot be stored are still shown, with a warning", () =>
  visit({}, async (page) => {
    await page.addInitScript(() =>
      Object.defineProperty(window, "sessionStorage", {
        get: () => {
          throw new DOMException("denied", "SecurityError");
        },
      }),
    );
    await page.reload();
    await choose(page, "check", ["sigma"]);
    await page.click("#start");
    assert.match(await ending(page), /^Finished: [1-9]\d* ok/);
    assert.match(await page.locator("#problem p").textContent(), /store its results.*Download them/);
  }));

test("every size is planned for a real GPU on 32 bits, and more memory fits more cases", () => {
  const prelude = () => Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
  return visit({ prelude }, async (page) => {
    const fitting = async (preset, memory) => {
      await choose(page, preset);
      await page.selectOption("[name=memory]", memory);
      await surveyed(page);
      assert.equal(await page.textContent("#problem"), "");
      const text = await page.locator("label", { hasText: /^moe \d/ }).textContent();
      return Number(text.match(/\d+/)[0]);
    };
    assert.ok((await fitting("check", "1")) > 0 && (await fitting("quick", "2")) > 0);
    assert.ok((await fitting("full", "0.5")) < (await fitting("full", "16")));
    assert.doesNotMatch(await page.textContent("#adapter"), /on the CPU/);
  });
});

test("a filter is counted as it is typed, and one click runs the one that was just typed", () =>
  visit({}, async (page) => {
    const filter = page.getByLabel("Only cases with");
    const count = async (text) => {
      await filter.fill(text);
      await surveyed(page);
      return page.textContent("#count");
    };
    for (const preset of ["full", "check", "quick"]) {
      await choose(page, preset);
      assert.match(await count(await filter.getAttribute("placeholder")), /^Cases to run: [1-9]/);
    }
    assert.match(await count("dtype=f61"), /^Nothing to run: no case.*`dtype=f61`; did you mean `dtype=f16`\?$/);
    assert.match(await count("<b>red</b>"), /^Nothing to run: no case.*`<b>red<\/b>`/);
    await page.click("#start");
    assert.match(await page.textContent("#problem"), /no case to run.*filter/);

    await filter.fill("");
    await choose(page, "quick", ["dense"]);
    assert.match(await count("steps=25"), /^Nothing to run: no ticked suite/);
    assert.equal(await page.textContent("#problem"), "");
    await page.getByRole("checkbox", { name: "sigma" }).check();
    assert.match(await page.textContent("#count"), /^Cases to run: [1-9]/);

    await choose(page, "full", ["sigma"]);
    await filter.fill("steps=50");
    await page.click("#start");
    assert.match(await ending(page), /^Finished: [1-9]\d* ok/);
    assert.ok((await download(page)).results.rows.every((row) => row.case.steps === "50"));
  }));

test("tensors above 128 MiB span bindings within WebGPU's default limits", () => {
  const prelude = () => {
    const { requestDevice } = GPUAdapter.prototype;
    const defaults = { maxStorageBufferBindingSize: 2 ** 27, maxBufferSize: 2 ** 28, maxStorageBuffersPerShaderStage: 8 };
    for (const [name, value] of Object.entries(defaults)) {
      Object.defineProperty(GPUSupportedLimits.prototype, name, { value });
    }
    GPUAdapter.prototype.requestDevice = function ({ requiredFeatures }) {
      return requestDevice.call(this, { requiredFeatures });
    };
  };
  return visit({ prelude }, async (page) => {
    await choose(page, "full", ["moe"]);
    // Each of the three weights takes 204 MiB.
    await page.getByLabel("Only cases with").fill("weights=q8_0 tokens=8");
    await page.click("#start");
    assert.match(await ending(page, 10 * MINUTE), /^Finished: 1 ok, 0 skipped/);
  });
});

test("without WebGPU the page says what to do", async () => {
  const absent = () => delete WorkerNavigator.prototype.gpu;
  const withoutAdapter = () => (navigator.gpu.requestAdapter = async () => null);
  for (const prelude of [absent, withoutAdapter]) {
    await visit({ prelude }, async (page) => {
      await page.locator("#problem", { hasText: /no WebGPU adapter.*Use a current Chrome/ }).waitFor();
      assert.ok(await page.isDisabled("#start"));
    });
  }
});

const BREAKAGES = [
  {
    name: "a lost device",
    preset: "check",
    message: /device was lost.*Choose smaller sizes/,
    prelude: () => {
      const { createCommandEncoder } = GPUDevice.prototype;
      let calls = 0;
      GPUDevice.prototype.createCommandEncoder = function (...given) {
        if (++calls === 40) this.destroy();
        return createCommandEncoder.apply(this, given);
      };
    },
  },
  {
    name: "too little memory",
    preset: "quick",
    message: /out of memory: the GPU refused \d+ bytes.*Close other tabs/,
    prelude: () => {
      const { createBuffer, popErrorScope } = GPUDevice.prototype;
      let isRefused = false;
      GPUDevice.prototype.createBuffer = function (descriptor) {
        isRefused = descriptor.size > 1e6;
        return createBuffer.call(this, descriptor);
      };
      GPUDevice.prototype.popErrorScope = function () {
        const popped = popErrorScope.call(this);
        if (!isRefused) return popped;
        isRefused = false;
        return Promise.resolve(new GPUOutOfMemoryError("refused"));
      };
    },
  },
  {
    name: "a wrong result",
    preset: "quick",
    message: /variant fused: `y`.*Download the results/,
    prelude: () => {
      const { createShaderModule } = GPUDevice.prototype;
      GPUDevice.prototype.createShaderModule = function (descriptor) {
        return createShaderModule.call(this, { code: descriptor.code.replace(/(max\(gate\S*) - cutoff/g, "$1 + cutoff") });
      };
    },
  },
  {
    name: "a shader that the browser refuses",
    preset: "check",
    message: /compiling gelu_sparse\/fused.wgsl: .*no_such_name/s,
    prelude: () => {
      const { createShaderModule } = GPUDevice.prototype;
      GPUDevice.prototype.createShaderModule = function (descriptor) {
        return createShaderModule.call(this, { code: descriptor.code.replace("gate - cutoff", "no_such_name") });
      };
    },
  },
];

for (const { name, preset, message, prelude } of BREAKAGES) {
  test(`${name} is explained, and the page can run again`, () =>
    visit({ prelude }, async (page) => {
      await choose(page, preset, ["gelu-sparse"]);
      await page.click("#start");
      await ending(page);
      assert.match(await page.textContent("#problem"), message);
      assert.ok(await page.getByRole("button", { name: "Run" }).isEnabled());
    }));
}
