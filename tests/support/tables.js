// SQL for the tables that tests need again and again.

/** A table that every signed-in user may read and write. */
export const openTable = (name, columns, options = '') => `
  CREATE TABLE ${name} (${columns}) ${options};
  GRANT ALL ON ${name} TO authenticated;`;

/** A table under one policy, called `main`. */
export const guardedTable = (name, columns, policy, options = '') => `
  ${openTable(name, columns, options)}
  ALTER TABLE ${name} ENABLE ROW LEVEL SECURITY;
  CREATE POLICY main ON ${name} USING (${policy});`;

/** A table of `id`, `owner_id` and `body`, whose rows only their owner sees. */
export const ownedTable = (name, policy = 'owner_id = auth.uid()', options = '') =>
  guardedTable(name, 'id int PRIMARY KEY, owner_id uuid, body text', policy, options);
