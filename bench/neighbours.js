// Clients that behave badly. Each function starts one, and gives the function that stops it.
import { once } from 'node:events';
import WebSocket from 'ws';
import { signToken, user } from '../tests/support/index.js';

const FLOOD_PER_MS = 20;

async function open(server) {
  const socket = new WebSocket(`${server.wsUrl}/live/v1`).on('error', () => {});
  await once(socket, 'open');
  socket.send(JSON.stringify({ type: 'auth', token: signToken(user(0)) }));
  return socket;
}

const subscribe = (socket, id, query) =>
  socket.send(JSON.stringify({ type: 'subscribe', id: String(id), query }));

export const NEIGHBOURS = {
  /** Asks for 40 MB and reads none of it. */
  async slow(server) {
    const socket = await open(server);
    socket.pause();
    for (let id = 0; id < 20; id++) subscribe(socket, id, `notes?id=gt.${id}&limit=10000`);
    return () => socket.terminate();
  },

  /** Subscribes 20,000 times a second, and comes back when it is thrown out. */
  async flooding(server) {
    let opening = open(server);
    let sent = 0;
    const timer = setInterval(async () => {
      const turn = opening;
      const socket = await turn;
      if (socket.readyState === WebSocket.CLOSED && turn === opening) opening = open(server);
      if (socket.readyState !== WebSocket.OPEN || socket.bufferedAmount > 1e6) return;
      for (let i = 0; i < 10 * FLOOD_PER_MS; i++) subscribe(socket, 0, `items?id=eq.${sent++}`);
    }, 10);
    return async () => {
      clearInterval(timer);
      (await opening).terminate();
    };
  },

  /** Always has five queries under way that match a pattern against every row of a large table. */
  async expensive(server) {
    const socket = await open(server);
    let asked = 0;
    const ask = (id) => subscribe(socket, id, `notes?body=imatch.^.*0.*1.*2.*3.*4.*x${asked++}`);
    socket.on('message', (data) => {
      const { id } = JSON.parse(data);
      if (id) ask(id);
    });
    for (let id = 0; id < 5; id++) ask(id);
    return () => socket.terminate();
  },
};
