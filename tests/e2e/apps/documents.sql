-- Search over documents, which are private unless they are shared.
CREATE TABLE documents (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner_id uuid NOT NULL DEFAULT auth.uid(),
    shared boolean NOT NULL DEFAULT false,
    title text NOT NULL,
    metadata jsonb NOT NULL DEFAULT '{}'
);
CREATE TABLE sections (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    document_id int NOT NULL REFERENCES documents ON DELETE CASCADE,
    body text NOT NULL,
    embedding real[] NOT NULL,
    words tsvector GENERATED ALWAYS AS (to_tsvector('english', body)) STORED
);
CREATE INDEX ON sections USING gin (words);

ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
ALTER TABLE sections ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON documents USING (owner_id = auth.uid());
CREATE POLICY shared ON documents FOR SELECT USING (shared);
CREATE POLICY read ON sections FOR SELECT USING (document_id IN (SELECT id FROM documents));
CREATE POLICY own ON sections
    USING (document_id IN (SELECT id FROM documents WHERE owner_id = auth.uid()));
GRANT ALL ON ALL TABLES IN SCHEMA public TO authenticated;

CREATE FUNCTION search(query text, filter jsonb DEFAULT NULL) RETURNS SETOF sections
LANGUAGE sql STABLE AS $$
    SELECT s.* FROM sections s JOIN documents d ON d.id = s.document_id
    WHERE s.words @@ websearch_to_tsquery('english', query) AND (filter IS NULL OR d.metadata @> filter)
    ORDER BY ts_rank(s.words, websearch_to_tsquery('english', query)) DESC, s.id
$$;

CREATE FUNCTION nearest(wanted real[], "limit" int DEFAULT 10) RETURNS TABLE (body text, similarity real)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH scored AS (
        SELECT s.id, s.body, (SELECT sum(a * b) FROM unnest(s.embedding, wanted) pairs (a, b)) AS score
        FROM sections s
    )
    SELECT scored.body, scored.score FROM scored ORDER BY scored.score DESC, scored.id LIMIT "limit";
END $$;
