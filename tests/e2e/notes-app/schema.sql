CREATE TABLE memberships (user_id uuid, team text, PRIMARY KEY (user_id, team));
CREATE TABLE notes (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    team text NOT NULL,
    title text NOT NULL
);

ALTER TABLE memberships ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON memberships USING (user_id = auth.uid());
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY member ON notes
    USING (team IN (SELECT team FROM memberships WHERE user_id = auth.uid()));

GRANT SELECT ON memberships TO authenticated;
GRANT SELECT, INSERT ON notes TO authenticated;
