import { once } from 'node:events';
import net from 'node:net';
import { freePort } from './process.js';

/** One client's connection, and ours to the target on its behalf. */
class Link {
  constructor(near, far) {
    this.near = near;
    this.far = far;
  }

  flow() {
    this.near.pipe(this.far).pipe(this.near);
  }

  hold() {
    this.near.unpipe(this.far).pause();
    this.far.unpipe(this.near).pause();
  }

  destroy() {
    this.near.destroy();
    this.far.destroy();
  }
}

/** A TCP link between two loopback ports that fails on request. `targetPort` may be changed. */
class Proxy {
  #links = new Set();
  #orphans = new Set();
  #stalled = false;
  #refusing = false;
  #listener = net.createServer({ noDelay: true }, (socket) => this.#accept(socket)).unref();

  constructor(targetPort) {
    this.targetPort = targetPort;
  }

  async listen() {
    this.port = await freePort();
    await once(this.#listener.listen(this.port, '127.0.0.1'), 'listening');
  }

  /** Holds back all bytes, of new connections too, until `resume`. */
  stall() {
    this.#stalled = true;
    for (const link of this.#links) link.hold();
  }

  /** Closes every connection, and each new one until `resume`. */
  refuse() {
    this.#refusing = true;
    this.cut();
  }

  resume() {
    if (this.#stalled) for (const link of this.#links) link.flow();
    this.#stalled = this.#refusing = false;
  }

  /** Closes every connection. New ones work. */
  cut() {
    for (const link of this.#links) link.destroy();
  }

  /** Leaves every connection half open: the target sees it end, the client only silence. */
  silence() {
    for (const link of this.#links) {
      link.hold();
      link.far.removeAllListeners('close').destroy();
      this.#orphans.add(link.near.resume());
    }
    this.#links.clear();
  }

  close() {
    this.#listener.close();
    this.cut();
    for (const socket of this.#orphans) socket.destroy();
  }

  #accept(near) {
    if (this.#refusing) {
      near.destroy();
      return;
    }
    const far = net.connect({ host: '127.0.0.1', port: this.targetPort, noDelay: true });
    const link = new Link(near, far);
    this.#links.add(link);
    near
      .on('error', () => {})
      .on('close', () => {
        this.#links.delete(link);
        this.#orphans.delete(near);
        far.destroy();
      });
    far.on('error', () => {}).on('close', () => near.destroySoon());
    if (!this.#stalled) link.flow();
  }
}

export async function startProxy(targetPort) {
  const proxy = new Proxy(targetPort);
  await proxy.listen();
  return proxy;
}
