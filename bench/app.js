// The workload of a whole app, whose tables are in app.sql: what each user has open, and the writes.
import fs from 'node:fs';
import { user } from '../tests/support/index.js';
import { owner, roomsOf } from './workloads.js';

/** A query of one table with no embedding, and the same in SQL. `where` holds equalities. */
function plain(table, columns, where, order, limit) {
  const filters = Object.entries(where);
  const query = [
    `select=${columns}`,
    ...filters.map(([column, value]) => `${column}=eq.${value}`),
    ...(order ? [`order=${order}`] : []),
    ...(limit ? [`limit=${limit}`] : []),
  ];
  const sql = `
    SELECT ${columns.replace('count()', 'count(*)').replace(/(\w+)\.sum\(\)/, 'sum($1)')} FROM ${table}
    WHERE ${filters.map(([column, value]) => `${column} = '${value}'`).join(' AND ') || 'true'}
    ${order ? `ORDER BY ${order.replace('.', ' ')}` : ''} LIMIT ${limit ?? 'ALL'}`;
  return [`${table}?${query.join('&')}`, sql];
}

const profile = (columns, key) =>
  `(SELECT to_json(p) FROM (SELECT ${columns} FROM profiles WHERE id = ${key}) p) AS profiles`;

/** The chat comes first. */
function screens(me, team, task) {
  return [
    [
      `messages?select=id,body,profiles(name)&channel_id=eq.${team}&order=id.desc&limit=50`,
      `SELECT id, body, ${profile('name', 'author_id')} FROM messages
       WHERE channel_id = ${team} ORDER BY id DESC LIMIT 50`,
    ],
    [
      `memberships?select=user_id,profiles(name,last_seen)&team_id=eq.${team}&order=user_id`,
      `SELECT user_id, ${profile('name, last_seen', 'user_id')} FROM memberships
       WHERE team_id = ${team} ORDER BY user_id`,
    ],
    ...['open', 'started', 'done'].map((status) => [
      `tasks?select=id,title,profiles!assignee_id(name)&project_id=eq.${team}&status=eq.${status}&order=place&limit=30`,
      `SELECT id, title, ${profile('name', 'assignee_id')} FROM tasks
       WHERE project_id = ${team} AND status = '${status}' ORDER BY place, id LIMIT 30`,
    ]),
    [
      `tasks?select=status,count()&project_id=eq.${team}&order=status`,
      `SELECT status, count(*) FROM tasks WHERE project_id = ${team} GROUP BY 1 ORDER BY 1`,
    ],
    [
      `comments?select=id,body,profiles(name)&task_id=eq.${task}&order=id`,
      `SELECT id, body, ${profile('name', 'author_id')} FROM comments
       WHERE task_id = ${task} ORDER BY id`,
    ],
    [
      `task_labels?select=labels(name)&task_id=eq.${task}`,
      `SELECT (SELECT json_build_object('name', name) FROM labels WHERE id = label_id) AS labels
       FROM task_labels WHERE task_id = ${task} ORDER BY label_id`,
    ],
    plain('tasks', '*', { id: task }),
    plain('tasks', 'id,title,status', { assignee_id: me }, 'id.desc', 20),
    plain('tasks', 'count()', { assignee_id: me, status: 'open' }),
    plain('profiles', 'id,name', { id: me }),
    plain('preferences', '*', {}),
    plain('teams', '*', {}, 'name'),
    plain('projects', '*', { team_id: team }, 'name'),
    plain('channels', '*', { team_id: team }, 'name'),
    plain('labels', '*', { team_id: team }, 'name'),
    plain('documents', 'id,title', { team_id: team }, 'title'),
    plain('documents', '*', { team_id: team }, 'id.desc', 1),
    plain('notifications', '*', {}, 'id.desc', 20),
    plain('notifications', 'count()', { seen: false }),
    plain('time_entries', 'minutes.sum()', { team_id: team }),
    plain('time_entries', '*', { user_id: me }, 'id.desc', 10),
    plain('messages', 'id,body', { author_id: me }, 'id.desc', 5),
    plain('announcements', '*', {}, 'id.desc', 3),
  ];
}

export function app(users) {
  const teams = roomsOf(users);
  const [who, team, task] = [`user_id($1 % ${users})`, `$1 % ${teams}`, `1 + $1 % ${users}`];
  return {
    ...owner(users),
    rows: 0,
    setup: fs.readFileSync(new URL('app.sql', import.meta.url), 'utf8'),
    tables: 'public.*',
    queries: (n) => screens(user(n).sub, n % teams, n || users),
    /** `[writes a second, SQL]`. A chat message's body is the time at which it was written. */
    writes: [
      [
        10,
        `INSERT INTO messages (channel_id, author_id, body)
         VALUES (${team}, ${who}, extract(epoch FROM clock_timestamp()) * 1000)`,
      ],
      [users / 30, `UPDATE profiles SET last_seen = now() WHERE id = ${who}`],
      [
        3,
        `UPDATE tasks SET status = (enum_range(status))[1 + $1 % 3], place = $1 / 7.0 WHERE id = ${task}`,
      ],
      [2, `INSERT INTO comments (task_id, author_id, body) VALUES (${task}, ${who}, 'agreed')`],
      [3, `INSERT INTO notifications (user_id, body) VALUES (${who}, 'news')`],
      [1, `INSERT INTO time_entries (team_id, user_id, minutes) VALUES (${team}, ${who}, 15)`],
      [1, `UPDATE documents SET body = body || '.' WHERE id = ${30 * teams} - ${team}`],
    ],
  };
}
