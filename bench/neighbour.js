// Clients that behave badly. As a program, it plays one from its first input until it is killed.
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import WebSocket, { Sender } from 'ws';
import { signToken, user } from '../tests/support/index.js';

const [program, kind, wsUrl, databaseUrl] = process.argv.slice(1);

async function open() {
  const socket = new WebSocket(`${wsUrl}/live/v1`).on('error', () => {});
  socket.on('upgrade', (response) => (socket.tcp = response.socket));
  await once(socket, 'open');
  socket.send(JSON.stringify({ type: 'auth', token: signToken(user(0)) }));
  return socket;
}

export const addNotes = (count) =>
  `INSERT INTO notes (owner_id, room_id) SELECT user_id(0), 0 FROM generate_series(1, ${count})`;

const subscription = (id, query) => JSON.stringify({ type: 'subscribe', id: String(id), query });
const subscribe = (socket, id, query) => socket.send(subscription(id, query));

/** Ready-made frames, so that the flood costs its sender next to nothing. */
const FLOOD = Buffer.concat(
  Array.from({ length: 200 }, (_, n) =>
    Sender.frame(Buffer.from(subscription(0, `items?id=eq.${n}`)), {
      opcode: 1,
      fin: true,
      mask: true,
    }),
  ).flat(),
);

export const NEIGHBOURS = {
  /** Asks for 40 MB and reads none of it. */
  async slow() {
    const socket = await open();
    socket.pause();
    for (let id = 0; id < 20; id++) subscribe(socket, id, `notes?id=gt.${id}&limit=10000`);
  },

  /** Subscribes 20,000 times a second, and comes back when it is thrown out. */
  async flooding() {
    const socket = await open();
    const timer = setInterval(() => socket.tcp.writableLength > 1e6 || socket.tcp.write(FLOOD), 10);
    await once(socket, 'close');
    clearInterval(timer);
    await NEIGHBOURS.flooding();
  },

  /** Always has five queries under way that match a pattern against every row of a large table. */
  async expensive() {
    const socket = await open();
    let asked = 0;
    const ask = (id) => subscribe(socket, id, `notes?body=imatch.^.*0.*1.*2.*3.*4.*x${asked++}`);
    socket.on('message', (data) => {
      const { id } = JSON.parse(data);
      if (id) ask(id);
    });
    for (let id = 0; id < 5; id++) ask(id);
  },

  /** Asks for 10,000 rows again as soon as they have come. */
  async greedy() {
    const socket = await open();
    let asked = 0;
    const ask = () => subscribe(socket, 0, `notes?id=gt.${asked++}&limit=10000`);
    socket.on('message', ask);
  },

  /** Has 1,000 subscriptions, and changes every one of them 50 times a second. */
  async sprawling() {
    const socket = await open();
    for (let id = 0; id < 1000; id++)
      subscribe(socket, id, `notes?id=gt.${id}&order=id.desc&limit=5`);
    const db = new pg.Pool({ connectionString: databaseUrl, max: 1 });
    setInterval(() => db.query(addNotes(1)), 20);
  },
};

export const NEIGHBOUR_PROGRAM = fileURLToPath(import.meta.url);

if (program === NEIGHBOUR_PROGRAM) {
  process.stdin.on('data', () => NEIGHBOURS[kind]?.());
  console.log('ready');
}
