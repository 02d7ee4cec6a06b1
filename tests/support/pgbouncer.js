import fs from 'node:fs';
import path from 'node:path';
import pg from 'pg';
import { Child, freePort, tempDir } from './process.js';
import { eventually } from './wait.js';

/** PgBouncer in transaction mode. Connect to `url`. */
class PgBouncer {
  #config = path.join(tempDir({ unprivileged: true }), 'pgbouncer.ini');
  #child;

  constructor(db, port, { databasePort = db.cluster.port, ...settings }) {
    this.port = port;
    this.url = db.urlFor({ port });
    const lines = Object.entries({
      listen_addr: '127.0.0.1',
      listen_port: port,
      unix_socket_dir: '',
      auth_type: 'any',
      pool_mode: 'transaction',
      server_login_retry: 0.1,
      ...settings,
    }).map(([name, value]) => `${name} = ${value}`);
    const database = `${db.name} = host=127.0.0.1 port=${databasePort} user=app_owner`;
    const text = ['[databases]', database, '[pgbouncer]', ...lines, ''].join('\n');
    fs.writeFileSync(this.#config, text);
  }

  get log() {
    return this.#child.stderr;
  }

  async start() {
    this.#child = new Child('/usr/sbin/pgbouncer', [this.#config], { unprivileged: true });
    await eventually(async () => {
      this.#child.assertRunning();
      const client = new pg.Client(this.url).on('error', () => {});
      await client.connect();
      await client.end();
    });
  }

  stop() {
    return this.#child.kill('SIGKILL');
  }
}

/** `settings` are PgBouncer's own, and `databasePort` to reach PostgreSQL through a proxy. */
export async function startPgBouncer(db, settings = {}) {
  const bouncer = new PgBouncer(db, await freePort(), settings);
  await bouncer.start();
  return bouncer;
}
