// Workers of BullMQ's Python package, in a process of their own, behind the interface of Node's.

import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const MOST_SLOTS = 12; // Each may open a connection of its own.

export function pythonWorkers({ executable, path }, url) {
  const script = fileURLToPath(new URL("python_worker.py", import.meta.url));
  const env = { PATH: process.env.PATH, PYTHONPATH: path };
  const python = spawn(executable, ["-P", script, url], { env, stdio: ["pipe", "pipe", "inherit"] });
  const send = (message) => python.stdin.write(`${JSON.stringify(message)}\n`);
  const workers = new Map();
  python.on("exit", () => process.exit(1));

  createInterface({ input: python.stdout }).on("line", (line) => {
    if (!line.startsWith('{"event"')) return; // The package prints its own errors.
    const { event, queue, job, run } = JSON.parse(line);
    workers.get(queue ?? job.queueName).emit(event === "ended" ? "completed" : event, job, run);
  });

  return async (name, handler, options) => {
    const worker = new EventEmitter().on("active", (job, run) =>
      handler(job).then(
        (result) => send({ run, result }),
        (error) => send({ run, error: error.message, givesUp: error.name === "UnrecoverableError" }),
      ),
    );
    worker.close = () => {
      send({ stop: name });
      return once(worker, "ready");
    };
    workers.set(name, worker);
    send({ work: name, options: { ...options, concurrency: Math.min(options.concurrency, MOST_SLOTS) } });
    await once(worker, "ready");
    return worker;
  };
}
