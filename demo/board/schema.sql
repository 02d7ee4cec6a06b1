-- The sample app. A card with no team is its owner's alone; any other belongs to the team's members.

CREATE FUNCTION signed_in_user() RETURNS text LANGUAGE sql STABLE
    AS $$ SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub' $$;

CREATE TABLE teams (
    name text PRIMARY KEY,
    lead text NOT NULL
);

CREATE TABLE members (
    member text,
    team text REFERENCES teams,
    PRIMARY KEY (member, team)
);

CREATE TABLE cards (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text NOT NULL DEFAULT signed_in_user(),
    team text REFERENCES teams,
    lane text NOT NULL DEFAULT 'todo' CHECK (lane IN ('todo', 'doing', 'done')),
    title text NOT NULL CHECK (length(title) BETWEEN 1 AND 200)
);
CREATE INDEX ON cards (owner);
CREATE INDEX ON cards (team);

ALTER TABLE members ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON members FOR SELECT USING (member = signed_in_user());
CREATE POLICY led ON members USING (team IN (SELECT name FROM teams WHERE lead = signed_in_user()));

ALTER TABLE cards ENABLE ROW LEVEL SECURITY;
CREATE POLICY private ON cards USING (team IS NULL AND owner = signed_in_user());
CREATE POLICY shared ON cards
    USING (team IN (SELECT team FROM members WHERE member = signed_in_user()));

GRANT SELECT ON teams TO authenticated;
GRANT SELECT, INSERT, DELETE ON members TO authenticated;
GRANT SELECT, INSERT (team, title), UPDATE (team, lane), DELETE ON cards TO authenticated;

INSERT INTO teams VALUES ('launch', 'fox');
INSERT INTO members VALUES ('fox', 'launch'), ('owl', 'launch');
INSERT INTO cards (owner, team, lane, title) VALUES
    ('fox', 'launch', 'todo', 'Write the announcement'),
    ('owl', 'launch', 'todo', 'Record a short video'),
    ('owl', 'launch', 'doing', 'Draw the logo'),
    ('fox', 'launch', 'done', 'Pick a name'),
    ('fox', NULL, 'doing', 'Plan Owl''s surprise party'),
    ('owl', NULL, 'todo', 'Ask for night shifts'),
    ('owl', NULL, 'done', 'Return the library books');
