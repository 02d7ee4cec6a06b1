import { test } from 'node:test';
import { Model, POSTGRES_SETTINGS, SERVER_SETTINGS, createApplication } from '../model/model.js';
import { Random } from '../model/random.js';
import { MODES, assertCaptures, signToken, startCluster, startServer } from '../support/index.js';

const EPISODES = Number(process.env.ROWCAST_EPISODES || 120);
const MIGRATE_EVERY = 15;

for (const mode of MODES) {
  test(`every client converges to its own answer and sees nothing else (${mode})`, async (t) => {
    const random = new Random(process.env.ROWCAST_SEED || mode);
    const application = await createApplication(random, await startCluster(POSTGRES_SETTINGS));
    const server = await startServer(application.db, { ...SERVER_SETTINGS, REALTIME_CDC: mode });
    t.after(() => server.stop());
    await assertCaptures(server, mode);

    const model = new Model(random, application, [{ server, sign: signToken }]);
    await model.explaining(async () => {
      await model.connect();
      for (let n = 1; n <= EPISODES; n++) await model.episode({ migrate: n % MIGRATE_EVERY === 0 });
    });
  });
}
