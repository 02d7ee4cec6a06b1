// A feed's destinations, each behind one interface:
//
//   args, env       what `rowcast feed` needs to reach it
//   received()      the changes that it holds, in the order in which they came for each key
//   down(), up()    an outage
//   slow(), up()    it takes connections, and answers late or not at all
//   refuse(), up()  it answers with an error
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import path from 'node:path';
import { Webhook } from 'standardwebhooks';
import { changesIn } from './feed.js';
import { Child, ROOT, freePort, run, tempDir } from './process.js';
import { startProxy } from './proxy.js';
import { until } from './wait.js';

export const MESSAGE_LIMIT_BYTES = 1_000_000;

/** A certificate for localhost that is its own authority, and serves clients too. */
export async function selfSigned() {
  const [cert, key] = ['cert.pem', 'key.pem'].map((name) => path.join(tempDir(), name));
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost';
  const names = ['-addext', 'subjectAltName=DNS:localhost'];
  await run('openssl', [...request.split(' '), ...names, '-keyout', key, '-out', cert]);
  return { cert, key };
}

/** Verifies each request as a real receiver would. `answer` may take over the response. */
export class WebhookReceiver {
  env = { ROWCAST_WEBHOOK_SECRET: `whsec_${randomBytes(32).toString('base64')}` };
  limit = MESSAGE_LIMIT_BYTES;
  /** Every attempt, as `{ headers, url, at }`. */
  attempts = [];
  events = [];
  answer = null;

  static async start(tls) {
    const receiver = new WebhookReceiver();
    const handle = (request, response) => receiver.#handle(request, response);
    const server = tls ? https.createServer(tls, handle) : http.createServer(handle);
    server.on('connection', (socket) => socket.unref());
    await once(server.listen(0, '127.0.0.1').unref(), 'listening');
    receiver.proxy = await startProxy(server.address().port);
    const origin = tls ? 'https://localhost' : 'http://127.0.0.1';
    receiver.args = ['--to', `${origin}:${receiver.proxy.port}/hooks/s3cret`];
    return receiver;
  }

  async #handle(request, response) {
    const parts = await request.toArray().catch(() => null);
    if (!parts) return;
    const body = Buffer.concat(parts);
    this.attempts.push({ headers: request.headers, url: request.url, at: performance.now() });
    if (this.answer?.(response)) return;
    if (body.length > this.limit) {
      response.writeHead(413).end();
      return;
    }
    const payload = new Webhook(this.env.ROWCAST_WEBHOOK_SECRET).verify(body, request.headers);
    assert.equal(payload.type, 'rowcast.changes');
    assert.ok(Date.parse(payload.timestamp));
    this.events.push(...payload.data);
    response.writeHead(204).end();
  }

  received() {
    return changesIn(this.events);
  }

  down() {
    this.proxy.refuse();
  }

  slow() {
    this.proxy.stall();
  }

  refuse() {
    this.answer = (response) => response.writeHead(500).end();
  }

  up() {
    this.answer = null;
    this.proxy.resume();
  }

  close() {
    this.proxy.close();
  }
}

let mockProgram;

async function buildKafkaMock() {
  const program = path.join(tempDir(), 'kafka_mock');
  const source = path.join(ROOT, 'tests/support/kafka_mock.c');
  await run('cc', [source, '-o', program, '-lrdkafka']);
  return program;
}

/** The mock keeps about 5 MB for each partition, and gives a topic four. */
export class KafkaCluster {
  env = {};

  static async start() {
    const cluster = new KafkaCluster();
    cluster.mock = new Child(await (mockProgram ??= buildKafkaMock()), []);
    [, cluster.brokers] = await until(() => cluster.mock.stdout.match(/^(.+)\n/));
    cluster.args = ['--to', `kafka://${cluster.brokers}/shop`];
    return cluster;
  }

  async command(line) {
    const before = this.mock.stdout.length;
    this.mock.process.stdin.write(`${line}\n`);
    await until(() => this.mock.stdout.length > before);
  }

  async topics() {
    const { topics } = JSON.parse(await run('kcat', ['-b', this.brokers, '-L', '-J']));
    return topics.map(({ topic }) => topic).sort();
  }

  /** As `{ partition, offset, key, payload, headers }`. `from` is kcat's offset. */
  async messages(topic, from = 'beginning') {
    const options = ['-C', '-e', '-J', '-o', from, '-X', 'fetch.wait.max.ms=5'];
    const text = await run('kcat', ['-b', this.brokers, '-t', topic, ...options]);
    return text
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  }

  async received() {
    const topics = await Promise.all((await this.topics()).map((topic) => this.messages(topic)));
    return topics.flat().flatMap(({ payload }) => (payload ? [JSON.parse(payload)] : []));
  }

  down() {
    return this.command('down');
  }

  slow() {
    return this.command('delay 1500');
  }

  /** NOT_ENOUGH_REPLICAS, unless `code` is another. */
  refuse(code = 19) {
    return this.command(`refuse ${code}`);
  }

  /** Answers readers with the error `code`. */
  hide(code) {
    return this.command(`hide ${code}`);
  }

  async up() {
    for (const line of ['up', 'delay 0', 'accept']) await this.command(line);
  }

  close() {
    return this.mock.kill();
  }
}

/** As much of NATS's protocol as it takes to ask JetStream, and to read a stream. */
class NatsClient {
  #input = '';
  #handlers = new Map();

  constructor(port) {
    this.socket = net.connect({ port, host: '127.0.0.1', noDelay: true }).unref();
    this.socket.on('error', () => {}).setEncoding('latin1');
    this.socket.on('data', (text) => this.#take(text)).write('CONNECT {"verbose":false}\r\n');
  }

  #take(text) {
    this.#input += text;
    for (let end; (end = this.#input.indexOf('\r\n')) >= 0; ) {
      const [verb, subject, id, ...rest] = this.#input.slice(0, end).split(' ');
      const size = verb === 'MSG' ? Number(rest.at(-1)) + 2 : 0;
      if (this.#input.length < end + 2 + size) return;
      const body = Buffer.from(this.#input.slice(end + 2, end + size), 'latin1').toString();
      this.#input = this.#input.slice(end + 2 + size);
      if (verb === 'PING') this.socket.write('PONG\r\n');
      if (verb === 'MSG') this.#handlers.get(id)({ subject: Buffer.from(subject, 'latin1').toString(), body });
    }
  }

  /** Gives the subject of a new inbox. */
  inbox(handler) {
    const id = randomBytes(8).toString('hex');
    this.#handlers.set(id, handler);
    this.socket.write(`SUB _INBOX.${id} ${id}\r\n`);
    return `_INBOX.${id}`;
  }

  async request(subject, value) {
    const answers = [];
    const inbox = this.inbox(({ body }) => answers.push(JSON.parse(body)));
    const body = value ? JSON.stringify(value) : '';
    this.socket.write(`PUB ${subject} ${inbox} ${Buffer.byteLength(body)}\r\n${body}\r\n`);
    return until(() => answers[0]);
  }
}

export class NatsServer {
  env = {};

  /** `options` are more arguments for nats-server. */
  static async start(...options) {
    const nats = new NatsServer();
    nats.port = await freePort();
    const address = ['-a', '127.0.0.1', '-p', String(nats.port)];
    const env = { PATH: `${process.env.PATH}:/usr/sbin` };
    nats.server = new Child('nats-server', ['-js', '-sd', tempDir(), ...address, ...options], { env });
    await until(() => /Server is ready/.test(nats.server.stderr) || nats.server.assertRunning());
    nats.client = new NatsClient(nats.port);
    nats.proxy = await startProxy(nats.port);
    nats.args = ['--to', `nats://localhost:${nats.proxy.port}/shop`];
    return nats;
  }

  /** With the stream that `args` write to. */
  static async startWithStream() {
    const nats = await NatsServer.start();
    await nats.addStream('shop');
    return nats;
  }

  async api(subject, value) {
    const answer = await this.client.request(`$JS.API.${subject}`, value);
    assert.equal(answer.error, undefined);
    return answer;
  }

  /** Its duplicate window is the shortest, so that message ids hide no repeat. */
  addStream(name, config) {
    const defaults = { name, subjects: [`${name}.>`], duplicate_window: 100e6 };
    return this.api(`STREAM.CREATE.${name}`, { ...defaults, ...config });
  }

  async changeStream(name, changes) {
    const { config } = await this.api(`STREAM.INFO.${name}`);
    await this.api(`STREAM.UPDATE.${name}`, { ...config, ...changes });
  }

  /** As `{ subject, body }`. */
  async messages(stream = 'shop') {
    const messages = [];
    const { state } = await this.api(`STREAM.INFO.${stream}`);
    const config = { deliver_subject: this.client.inbox((one) => messages.push(one)), ack_policy: 'none' };
    const { name } = await this.api(`CONSUMER.CREATE.${stream}`, { stream_name: stream, config });
    await until(() => messages.length >= state.messages);
    await this.api(`CONSUMER.DELETE.${stream}.${name}`);
    return messages;
  }

  async received() {
    return (await this.messages()).map(({ body }) => JSON.parse(body));
  }

  down() {
    this.proxy.refuse();
  }

  slow() {
    this.proxy.stall();
  }

  /** The stream is full after a little more. */
  async refuse() {
    const { state } = await this.api('STREAM.INFO.shop');
    await this.changeStream('shop', { discard: 'new', max_bytes: state.bytes + 20_000 });
  }

  async up() {
    this.proxy.resume();
    await this.changeStream('shop', { max_bytes: -1 });
  }

  close() {
    this.proxy.close();
    return this.server.kill('SIGKILL');
  }
}

/** The changes on a text's whole lines. */
const changesInText = (text) =>
  changesIn(
    text
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line)),
  );

export class EventFile {
  env = {};
  path = path.join(tempDir(), 'feed.jsonl');
  args = ['--out', this.path];

  received() {
    return fs.existsSync(this.path) ? changesInText(fs.readFileSync(this.path, 'utf8')) : [];
  }

  close() {}
}

/** Reads the standard output of each process that it is given with `attach`. */
export class OutputReader {
  env = {};
  args = [];
  #processes = [];

  attach(running) {
    this.#processes.push(running);
  }

  received() {
    return this.#processes.flatMap(({ stdout }) => changesInText(stdout));
  }

  slow() {
    this.#processes.at(-1).process.stdout.pause();
  }

  up() {
    this.#processes.at(-1).process.stdout.resume();
  }

  close() {}
}
