// Runs workloads and the two programs, in a folder that lasts as long as this process.

import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, parse, resolve } from 'node:path';
import process from 'node:process';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

const repository = fileURLToPath(new URL('../..', import.meta.url));
const programs = resolve(process.env.PROFILERD_PROGRAMS ?? join(repository, 'target/debug'));
export const scratch = mkdtempSync(join(tmpdir(), 'page-'));
process.on('exit', () => rmSync(scratch, { recursive: true }));

export function run(program, ...args) {
  return execFileSync(program, args, { cwd: scratch, encoding: 'utf8', stdio: 'pipe', maxBuffer: Infinity });
}

export function profiler(...args) {
  return run(join(programs, 'profiler'), ...args);
}

export function report(...args) {
  return JSON.parse(profiler('report', '--json', ...args));
}

export function build(source) {
  const program = join(scratch, parse(source).name);
  const flags = ['-O2', '-g', '-Wall', '-Werror', '-pthread', '-Wl,--build-id'];
  run('cc', ...flags, join(repository, source), '-o', program);
  return program;
}

export function record(name, ...args) {
  profiler('record', '-e', 'cpu-clock', '-o', name, ...args);
  return name;
}

let pages = 0;
export function writePage(...args) {
  const path = join(scratch, `${++pages}.html`);
  profiler('html', ...args, '-o', path);
  return path;
}

async function until(what, holds) {
  for (let tries = 0; tries < 600; tries++) {
    if (holds()) return;
    await sleep(100);
  }
  throw new Error(`gave up waiting for ${what}`);
}

/** Gives the path of a daemon's capture of a 60 Hz app that stalls once. */
export async function recordStall({ kind, tag, markers = [], calmMs = 1500, workload = 'examples/workload/janky.c' }) {
  const app = spawn(build(workload), { stdio: ['pipe', 'pipe', 'inherit'] });
  const folder = mkdtempSync(join(scratch, 'daemon-'));
  const socket = ['--socket', join(folder, 'socket')];
  const daemon = spawn(join(programs, 'profilerd'), [...socket, '--data-dir', folder], { stdio: 'ignore' });
  const ended = Promise.all([once(app, 'exit'), once(daemon, 'exit')]);
  const control = (...args) => profiler(...socket, ...args);
  const list = () => JSON.parse(control('list', '--json'));
  try {
    await until('the daemon', () => spawnSync(join(programs, 'profiler'), [...socket, 'list']).status === 0);
    control('watch', '-p', `${app.pid}`);
    for (const marker of markers) {
      await sleep(calmMs / (markers.length + 1));
      control('mark', '--lasted-ms', '100', marker);
    }
    await sleep(calmMs / (markers.length + 1));
    app.stdin.write(`${kind} 400\n`);
    const [confession] = await once(createInterface(app.stdout), 'line');
    const lasted = confession.split(' ').at(-1);
    control('trigger', '--kind', 'jank', '-p', `${app.pid}`, '--lasted-ms', lasted, '--tag', tag);
    await until('the capture', () => list().length > 0);
    return list()[0].path;
  } finally {
    app.kill();
    daemon.kill();
    await ended;
  }
}
