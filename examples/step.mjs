// Drives a model file from JavaScript, with nothing but docs/model-file.md:
//
//   npm install onnxruntime-web
//   node step.mjs MODEL.onnx

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";

// onnxruntime-web does not expose metadata. In the file, the key is followed by the byte 0x12,
// the value's length as a varint, and the value.
function metadata(file, key) {
  let at = file.lastIndexOf(`${key}\x12`) + key.length + 1, length = 0, shift = 0;
  do length += (file[at] & 127) * 128 ** shift++;
  while (file[at++] & 128);
  return file.toString("utf8", at, at + length);
}

const file = await readFile(process.argv[2]);
const digest = metadata(file, "slan.digest"), blank = Buffer.from(file);
blank.write("0".repeat(64), blank.lastIndexOf(digest) + "sha256:".length);
if (digest !== `sha256:${createHash("sha256").update(blank).digest("hex")}`)
  throw new Error("The file does not match its digest.");

const { states, check } = JSON.parse(metadata(file, "slan.manifest"));
const session = await ort.InferenceSession.create(file);

// A new patient is all zeros.
const state = {};
for (const { name, type, shape } of session.inputMetadata.filter((input) => input.name in states)) {
  const size = shape.slice(1).reduce((a, b) => a * b, 1);
  state[name] = new ort.Tensor(type, Array(size).fill(0), [1, ...shape.slice(1)]);
}

const row = (type, cells) => new ort.Tensor(type, cells, [1, cells.length]);
for (const [step, values] of check.values.entries()) {
  const outputs = await session.run({
    values: row("float32", values.map((value) => value ?? NaN)),
    mask: row("bool", values.map((value) => value !== null)),
    dt: new ort.Tensor("float32", [check.dt[step]], [1]),
    static: row("float32", check.static[step].map((value) => value ?? NaN)),
    ...state,
  });
  for (const [name, successor] of Object.entries(states)) state[name] = outputs[successor];

  const risks = [...outputs.risk.data];
  const right = risks.every((risk, n) => Math.abs(risk - check.risk[step][n]) <= 1e-5);
  console.log(`step ${step}: risk ${risks.map((risk) => risk.toFixed(6))}`, right ? "ok" : "WRONG");
  if (!right) process.exitCode = 1;
}
