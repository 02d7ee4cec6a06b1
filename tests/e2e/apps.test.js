// Three small applications, in apps/, that are used through supabase-js alone. Every read is also
// live from the start, and must come to show what the same builder gives when it is awaited.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { test } from 'node:test';
import { alice, bob, eventually, inEachMode, signToken } from '../support/index.js';
import { follow, libraryClients, supabaseFor } from '../support/library.js';

/** `scenario(signIn)` is the test. */
function application(name, title, tables, scenario) {
  const schema = fs.readFileSync(new URL(`apps/${name}.sql`, import.meta.url), 'utf8');
  const env = { ROWCAST_TABLES: tables, ROWCAST_FUNCTIONS: 'public.*' };
  inEachMode(name, { schema, env }, (app) => {
    const connect = libraryClients();
    test(title, () => scenario((claims) => signIn(app.server, connect, claims)));
  });
}

function signIn(server, connect, claims) {
  const supabase = supabaseFor(server, claims);
  const live = connect(server.url, { token: signToken(claims) });
  return {
    supabase,
    /** Subscribes to `build()`. The function that it gives expects that data, awaited and live. */
    screen(build) {
      const followed = follow(live, build());
      return async (expected, count) => {
        const answer = await build().throwOnError();
        assert.deepEqual([answer.data, answer.count], [expected, count ?? null]);
        await eventually(() => {
          const { status, rows, row, error } = followed.now;
          assert.equal(status, 'live', error?.message);
          assert.deepEqual(Array.isArray(expected) ? rows : row, expected);
          assert.equal(followed.now.count, count);
        });
      };
    },
  };
}

const dataOf = async (builder) => (await builder.throwOnError()).data;

application('teams', 'a team invites a member, and removes them', 'public.*', async (signIn) => {
  const owner = signIn({ ...alice, email: 'alice@example.com' });
  const guest = signIn({ ...bob, email: 'bob@example.com' });
  const teamsOf = ({ supabase, screen }) =>
    screen(() =>
      supabase
        .from('teams')
        .select('name, my_role, ...profiles(members:name)')
        .order('name', { referencedTable: 'profiles' }),
    );
  const [ownersTeams, guestsTeams] = [owner, guest].map(teamsOf);
  const invitations = guest.screen(() => guest.supabase.rpc('my_invitations').select('team'));
  const activity = guest.screen(() => guest.supabase.from('activity').select('what, agent'));

  await dataOf(owner.supabase.from('profiles').upsert({ id: alice.sub, name: 'Alice' }));
  await dataOf(guest.supabase.from('profiles').insert({ name: 'Bob' }));
  const { id: team } = await dataOf(owner.supabase.rpc('create_team', { name: 'Rowers' }));
  await ownersTeams([{ name: 'Rowers', my_role: 'owner', members: ['Alice'] }]);
  await guestsTeams([]);

  const emails = ['bob@example.com', 'carol@example.com'];
  const { status, error } = await guest.supabase.rpc('invite', { team, emails });
  assert.deepEqual([status, error.message], [403, 'only an owner may invite']);
  await dataOf(owner.supabase.rpc('invite', { team, emails }));
  await invitations([{ team: 'Rowers' }]);

  const { token } = await dataOf(guest.supabase.rpc('my_invitations').single());
  const accept = ({ supabase }) => supabase.rpc('accept_invitation', { token });
  assert.equal((await accept(owner)).error.message, 'there is no such invitation');
  assert.equal(await dataOf(accept(guest).setHeader('x-app', 'phone')), team);
  await invitations([]);
  await ownersTeams([{ name: 'Rowers', my_role: 'owner', members: ['Alice', 'Bob'] }]);
  await guestsTeams([{ name: 'Rowers', my_role: 'member', members: ['Alice', 'Bob'] }]);
  await activity([{ what: 'bob@example.com joined', agent: 'phone' }]);

  await dataOf(owner.supabase.from('memberships').delete().eq('user_id', bob.sub));
  await guestsTeams([]);
  await activity([]);
});

const CRM_TABLES = 'public.*, company_summaries, contact_cards';

application('crm', 'a seller works through views', CRM_TABLES, async (signIn) => {
  const { supabase, screen } = signIn({ ...alice, region: 'north' });
  const other = signIn({ ...bob, region: 'south' });
  const companies = screen(() =>
    supabase
      .from('company_summaries')
      .select('name, pipeline, contacts:contact_cards(full_name)', { count: 'exact' })
      .order('pipeline', { ascending: false })
      .range(0, 0),
  );
  const found = screen(() =>
    supabase
      .from('contact_cards')
      .select('full_name, company:company_summaries!inner(deal_count)')
      .ilike('full_name', '%ann%'),
  );
  const funnel = screen(() => supabase.rpc('funnel'));
  const othersFunnel = other.screen(() => other.supabase.rpc('funnel'));

  const names = [{ name: 'Acme' }, { name: 'Zeta' }];
  const [acme, zeta] = await dataOf(supabase.from('companies').insert(names).select('id'));
  const card = { company_id: acme.id, first_name: 'Ann' };
  const ann = await dataOf(supabase.from('contact_cards').insert(card).select().single());
  await dataOf(
    supabase.from('deals').insert([
      { company_id: acme.id, amount: 70 },
      { company_id: zeta.id, amount: 50 },
    ]),
  );
  await dataOf(supabase.from('contact_cards').upsert({ ...ann, last_name: 'Abel' }));
  await companies([{ name: 'Acme', pipeline: 70, contacts: [{ full_name: 'Ann Abel' }] }], 2);
  await found([{ full_name: 'Ann Abel', company: { deal_count: 1 } }]);

  await dataOf(supabase.from('deals').update({ stage: 'won' }).eq('company_id', acme.id));
  await companies([{ name: 'Zeta', pipeline: 50, contacts: [] }], 2);
  await found([{ full_name: 'Ann Abel', company: { deal_count: 0 } }]);
  await funnel({ open: 50, won: 70 });
  await othersFunnel({});

  const exported = supabase.from('company_summaries').select('name, pipeline').order('name').csv();
  assert.equal(await dataOf(exported), 'name,pipeline\nAcme,0\nZeta,50');
});

application('documents', 'searches follow edits and sharing', 'public.*', async (signIn) => {
  const { supabase } = signIn(alice);
  const reader = signIn(bob);
  const search = (filter) =>
    reader.screen(() =>
      reader.supabase
        .rpc('search', { query: 'rowing -sailing', filter }, { count: 'exact' })
        .select('body, documents(title)')
        .limit(1),
    );
  const [anywhere, inGerman] = [search(null), search({ language: 'de' })];
  const nearest = reader.screen(() => reader.supabase.rpc('nearest', { wanted: [0, 1], limit: 1 }));

  const document = { title: 'Boats', metadata: { language: 'en' } };
  const { id } = await dataOf(supabase.from('documents').insert(document).select().single());
  await dataOf(
    supabase.from('sections').insert([
      { document_id: id, body: 'They row.', embedding: [1, 0] },
      { document_id: id, body: 'Row, row, row.', embedding: [0.5, 0.5] },
      { document_id: id, body: 'Row or sail.', embedding: [0, 0.75] },
    ]),
  );
  await anywhere([], 0);

  await dataOf(supabase.from('documents').update({ shared: true }).eq('id', id));
  const documents = { title: 'Boats' };
  await nearest([{ body: 'Row or sail.', similarity: 0.75 }]);
  await inGerman([], 0);
  await dataOf(supabase.from('sections').delete().like('body', 'They%'));
  await anywhere([{ body: 'Row, row, row.', documents }], 1);

  await dataOf(supabase.from('sections').update({ body: 'Only row.' }).like('body', '%sail%'));
  await nearest([{ body: 'Only row.', similarity: 0.75 }]);
  await dataOf(supabase.from('documents').update({ shared: false }).eq('id', id));
  await anywhere([], 0);
  await nearest([]);
});
