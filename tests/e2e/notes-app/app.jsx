// A team's notes: a list that can be searched, grows by pages, and takes new notes optimistically.
import { useState } from 'react';
import { paged } from 'rowcast';
import { useLiveList } from 'rowcast/react';

export const notesQuery = (db, search = '') =>
  paged(
    db
      .from('notes')
      .select('id, title', { count: 'exact' })
      .ilike('title', `*${search}*`)
      .order('id', { ascending: false }),
    100,
  );

export function App({ rowcast, db, initial }) {
  const [search, setSearch] = useState('');
  const query = notesQuery(db, search);
  const notes = useLiveList(rowcast, query, { initial, keepPrevious: true });

  const add = () =>
    rowcast.optimistic(
      query,
      (rows) => [{ id: 'new', title: 'Fresh' }, ...rows],
      () => db.from('notes').insert({ team: 'red', title: 'Fresh' }),
    );

  return (
    <>
      <input
        aria-label="Search"
        value={search}
        onChange={(event) => setSearch(event.target.value)}
      />
      <button onClick={add}>Add</button>
      <output>{`${notes.status} ${notes.count}`}</output>
      <ul>
        {notes.rows.map((note) => (
          <li key={note.id}>{note.title}</li>
        ))}
      </ul>
      {notes.hasMore && <button onClick={notes.loadMore}>More</button>}
    </>
  );
}
