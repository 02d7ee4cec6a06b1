-- For psql, as a superuser: the sample app's roles and database. Its owner, whom Rowcast connects
-- as, is no superuser. The password is the environment's DATABASE_PASSWORD.
\set password `printenv DATABASE_PASSWORD`

CREATE ROLE authenticated;
CREATE ROLE board LOGIN REPLICATION PASSWORD :'password' IN ROLE authenticated;
CREATE DATABASE board OWNER board;

\connect board
SET ROLE board;
\include_relative board/schema.sql
