// Everything that the fault run breaks. Each arrow into a proxy is a link that can fail.
//
//   instance 0 reads ──► pooled ──► PgBouncer ──► address ──► PostgreSQL ◄── the application
//   instance 0 listens, instance 1, the feed ───► direct ───► PostgreSQL
//
// Rooms cross between the instances through PostgreSQL in trigger mode, and through NATS in WAL mode.
import { once } from 'node:events';
import http from 'node:http';
import {
  assertCaptures,
  freePort,
  signingKey,
  startCluster,
  startPgBouncer,
  startProxy,
  startServer,
} from '../support/index.js';
import { startNats } from '../support/rooms.js';
import { Consumer } from './consumer.js';
import { Model, POSTGRES_SETTINGS, SERVER_SETTINGS, createApplication } from './model.js';
import { ROOM_POLICY, Rooms } from './rooms.js';

const AUDIENCE = 'rowcast-tests';

/** Serves a key set, unless `state` is "down" or "slow". */
class IdentityProvider {
  state = 'up';
  requests = 0;
  #key = signingKey('ES256', 'only');
  #waiting = [];
  #server = http.createServer((request, response) => {
    this.requests++;
    if (this.state === 'down') response.destroy();
    else if (this.state === 'slow') this.#waiting.push(response);
    else this.#answer(response);
  });

  async listen() {
    const port = await freePort();
    await once(this.#server.listen(port, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${port}/jwks.json`;
  }

  sign = (claims) => this.#key.sign({ ...claims, aud: AUDIENCE });

  recover() {
    this.state = 'up';
    for (const response of this.#waiting.splice(0)) this.#answer(response);
  }

  close() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  #answer(response) {
    response.end(JSON.stringify({ keys: [this.#key.jwk] }));
  }
}

export class Deployment {
  provider = new IdentityProvider();
  instances = [];

  constructor(random, mode) {
    this.random = random;
    this.mode = mode;
  }

  get db() {
    return this.application.db;
  }

  async start() {
    this.application = await createApplication(this.random, await startCluster(POSTGRES_SETTINGS));
    this.direct = await startProxy(this.db.cluster.port);
    this.address = await startProxy(this.db.cluster.port);
    this.bouncer = await startPgBouncer(this.db, { databasePort: this.address.port });
    this.pooled = await startProxy(this.bouncer.port);
    await this.provider.listen();
    if (this.mode === 'wal') this.nats = await startNats();

    this.instances = [this.pooled, this.direct].map((link) => ({ link, sign: this.provider.sign }));
    await Promise.all(this.instances.map((instance) => this.startInstance(instance)));
    this.consumer = new Consumer(this.application, this.#settings(this.direct));
    await this.consumer.startAfresh();
    this.model = new Model(this.random, this.application, this.instances);
    await this.db.query(ROOM_POLICY);
    this.rooms = new Rooms(this.application, this.instances);
  }

  async startInstance(instance) {
    instance.server = await startServer(this.db, this.#settings(instance.link));
    await assertCaptures(instance.server, this.mode);
  }

  async stop() {
    try {
      this.rooms?.close();
      await this.consumer?.kill();
      await Promise.all(this.instances.map(({ server }) => server?.stop()));
    } finally {
      for (const part of [this.direct, this.address, this.pooled, this.provider]) part?.close();
      await this.nats?.stop();
    }
  }

  #settings(link) {
    return {
      ...SERVER_SETTINGS,
      REALTIME_CDC: this.mode,
      DATABASE_URL: this.db.urlFor({ port: link.port }),
      DATABASE_DIRECT_URL: this.db.urlFor({ port: this.direct.port }),
      ROWCAST_JOURNAL: this.mode === 'wal' ? '' : 'messages=full',
      ROWCAST_CHANNELS: 'private',
      ROWCAST_NATS_URL: this.nats?.url ?? '',
      ROWCAST_JWT_SECRET: '',
      ROWCAST_JWKS: this.provider.url,
      ROWCAST_JWKS_REFRESH: '1s',
      ROWCAST_JWT_AUDIENCE: AUDIENCE,
      // A connection that went silent is given up soon after this.
      ROWCAST_QUERY_TIMEOUT: '2s',
    };
  }
}
