// Live calls, in the same units as shapes.js.
import { shape } from '../cost.js';
import { IN_ROOM, NEWEST, newest, owner, policy, rooms, roomsOf } from '../workloads.js';

/** `more(users)` is how it differs from `base`. */
const calling = (base, title, more) =>
  shape({
    title,
    users: 200,
    define: (users) => ({ ...base(users), functions: 'public.*', ...more(users) }),
  });

export default {
  'call-own': calling(owner, "A function that gives a user's newest 50 rows", (users) => ({
    setup: `${owner(users).setup}
      CREATE FUNCTION latest() RETURNS SETOF items LANGUAGE sql STABLE AS '${newest()}'`,
    query: () => 'rpc/latest',
  })),

  'call-room': calling(rooms, "A SECURITY DEFINER function that ranks a room's authors", (users) => ({
    setup: `${policy(IN_ROOM)}
      CREATE FUNCTION top_authors(room int) RETURNS TABLE (name text, items bigint, place bigint)
      LANGUAGE sql STABLE SECURITY DEFINER AS $$
        SELECT name, count(*), rank() OVER (ORDER BY count(*) DESC)
        FROM items JOIN users ON users.id = owner_id
        WHERE room_id = room GROUP BY users.id ORDER BY 3, users.id LIMIT 10
      $$;
      GRANT EXECUTE ON FUNCTION top_authors TO authenticated`,
    query: (n) => `rpc/top_authors?room=${n % roomsOf(users)}`,
    oracle: (n) => `SELECT * FROM top_authors(${n % roomsOf(users)})`,
  })),

  'computed-column': calling(owner, 'The plain window with a computed column', (users) => ({
    setup: `${owner(users).setup}
      CREATE FUNCTION excerpt(items) RETURNS text LANGUAGE sql IMMUTABLE RETURN left($1.body, 20)`,
    query: () => `items?select=id,excerpt&${NEWEST}`,
    oracle: () => 'SELECT id, excerpt(items) FROM items ORDER BY id DESC LIMIT 50',
  })),
};
