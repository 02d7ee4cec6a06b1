// The faults. Each strikes a Deployment while the application writes, and then ends. Meanwhile
// every viewer must be right or be told, and only a fault of the database itself may fail a write.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { Database, sleep, until } from '../support/index.js';
import { together } from './model.js';

const NEW_VERSION = `INSERT INTO messages (id, title) VALUES (0, random())
                     ON CONFLICT (id) DO UPDATE SET title = excluded.title`;

/** Runs `strike` at a random moment of a burst of writes. */
function amidWrites({ model, random }, strike, onWriteFailure) {
  const delayMs = random.between(0, 30);
  return together([model.write(3, 6).catch(onWriteFailure), sleep(delayMs).then(strike)]);
}

function expectLostConnection(error) {
  const lost =
    /^(57P0\d|E[A-Z]+)$/.test(error.code) ||
    /Connection terminated|not queryable/.test(error.message);
  if (!lost) throw error;
}

/** Ends PostgreSQL by `how`, and waits until every viewer has been told. */
async function losePostgres(deployment, how) {
  const { cluster } = deployment.db;
  await amidWrites(deployment, () => cluster[how](), expectLostConnection);
  if (how === 'stop') assert.doesNotMatch(cluster.log, /immediate shutdown/, 'the shutdown hung');
  await until(() => deployment.model.viewers.every((viewer) => viewer.knowsItIsStale), 'a status');
}

async function breakLink(deployment, link, how) {
  await amidWrites(deployment, () => link[how]());
  await deployment.model.write(1, 3);
  await deployment.model.rightOrTold();
  link.resume();
}

async function loseProvider({ provider, model }, state) {
  provider.state = state;
  const { requests } = provider;
  await until(() => provider.requests > requests, 'a request for the keys');
  await model.connect();
  await model.episode({ afterFault: true });
  provider.recover();
}

export const FAULTS = {
  'backends are terminated': (deployment) => {
    const salt = deployment.random.between(0, 1000);
    return amidWrites(deployment, () =>
      deployment.db.superuser(
        `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE datname = current_database() AND usename = 'app_owner' AND application_name <> 'test'
           AND hashint4(pid + ${salt}) % 3 <> 0`,
      ),
    );
  },

  'PostgreSQL crashes': async (deployment) => {
    await losePostgres(deployment, 'crash');
    await deployment.db.cluster.start();
  },

  'PostgreSQL restarts': async (deployment) => {
    await losePostgres(deployment, 'stop');
    await deployment.db.cluster.start();
  },

  'a standby is promoted': async (deployment) => {
    const { application, consumer, db, mode } = deployment;
    const standby = await db.cluster.startStandby();
    await consumer.assertComplete();
    await losePostgres(deployment, 'stop');
    await standby.promote();
    await db.close();
    db.cluster.remove();
    application.db = new Database(standby, db.name);
    deployment.direct.targetPort = deployment.address.targetPort = standby.port;
    if (mode !== 'wal') return;

    // The slot stayed behind with the old primary, and the feed must say so.
    await consumer.kill();
    const { code, stderr } = await consumer.runOnce();
    assert.equal(code, 1, stderr);
    await consumer.startAfresh();
  },

  'the links are cut': (deployment) =>
    breakLink(deployment, deployment.random.pick([deployment.direct, deployment.pooled]), 'refuse'),

  'a link stalls for a moment': async (deployment) => {
    const link = deployment.random.pick([deployment.direct, deployment.pooled]);
    await amidWrites(deployment, () => link.stall());
    await sleep(deployment.random.between(0, 300));
    link.resume();
  },

  'a link stalls until it is noticed': (deployment) =>
    breakLink(deployment, deployment.random.pick([deployment.direct, deployment.pooled]), 'stall'),

  'a link is left half open': (deployment) =>
    breakLink(
      deployment,
      deployment.random.pick([deployment.direct, deployment.pooled]),
      'silence',
    ),

  'PgBouncer restarts': async (deployment) => {
    await amidWrites(deployment, () => deployment.bouncer.stop());
    await deployment.model.rightOrTold();
    await deployment.bouncer.start();
  },

  'NATS restarts': async ({ nats, random }) => {
    await nats?.stop();
    await sleep(random.between(0, 300));
    await nats?.start();
  },

  'an instance is killed': async (deployment) => {
    const instance = deployment.random.pick(deployment.instances);
    await amidWrites(deployment, () => instance.server.kill('SIGKILL'));
    await deployment.model.rightOrTold();
    await deployment.startInstance(instance);
  },

  'the feed is killed': async (deployment) => {
    await amidWrites(deployment, () => deployment.consumer.kill());
    deployment.consumer.start();
  },

  "the feed's disk is full": async ({ application, consumer, random }) => {
    await consumer.kill();
    const limit = fs.statSync(consumer.file).size + random.between(0, 600);
    const cramped = consumer.start(['prlimit', `--fsize=${limit}`]);
    await until(async () => {
      await application.write({ statements: [NEW_VERSION] });
      return cramped.exit;
    }, 'the feed to give up');
    assert.notEqual((await cramped.wait()).code, 0);
    consumer.start();
  },

  'the source of signing keys is down': (deployment) => loseProvider(deployment, 'down'),

  'the source of signing keys is slow': (deployment) => loseProvider(deployment, 'slow'),
};

/** They last until a timeout has passed, so they come up less often. */
export const SLOW_FAULTS = ['a link stalls until it is noticed', 'a link is left half open'];
