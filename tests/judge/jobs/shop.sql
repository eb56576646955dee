CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, price REAL CHECK (price > 0));
CREATE TABLE sale (item INTEGER REFERENCES item (id), amount INTEGER DEFAULT 1, note BLOB);
CREATE INDEX by_item ON sale (item, amount);
CREATE VIEW income AS SELECT name, sum(amount * price) AS total FROM item JOIN sale ON id = item GROUP BY name;
CREATE TRIGGER no_gifts AFTER UPDATE OF price ON item BEGIN DELETE FROM sale WHERE amount = 0; END;
BEGIN;
INSERT INTO item (name, price) VALUES ('bolt', 0.25), ('nut', 0.1), ('washer', 0.05);
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 6)
INSERT INTO sale SELECT i % 3 + 1, i * 7 % 5, zeroblob(i) FROM n;
COMMIT;
UPDATE item SET price = price * 2 WHERE name LIKE 'b%';
SELECT upper(name), printf('%.2f', total), rank() OVER (ORDER BY total) FROM income ORDER BY 2 DESC;
SELECT name FROM item WHERE id IN (SELECT item FROM sale WHERE amount BETWEEN 2 AND 3) EXCEPT SELECT 'nut';
DROP VIEW income;
