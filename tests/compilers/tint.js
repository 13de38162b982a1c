// Compiles every WGSL file of a directory with Tint, into a pipeline of a device with WebGPU's default limits.
// A shader with subgroups was planned for larger limits than Dawn's null device has, so it gets no pipeline.
// Prints how many were accepted, or fails with what was said of the others.

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { create } from "webgpu";

const directory = process.argv[2];
const gpu = create(["backend=null"]);
const device = await (await gpu.requestAdapter()).requestDevice({ requiredFeatures: ["subgroups"] });

const names = await readdir(directory);
const refusals = [];
for (const name of names) {
  device.pushErrorScope("validation");
  const code = await readFile(join(directory, name), "utf8");
  const module = device.createShaderModule({ code });
  if (!code.startsWith("enable subgroups;")) device.createComputePipeline({ layout: "auto", compute: { module } });
  const error = await device.popErrorScope();
  if (error) refusals.push(`${name}: ${error.message}`);
}

const report = refusals.length ? [`${refusals.length} refused`, ...refusals.slice(0, 3)].join("\n") : names.length;
// Dawn would keep the process alive.
process.stdout.write(`${report}\n`, () => process.exit(refusals.length ? 1 : 0));
