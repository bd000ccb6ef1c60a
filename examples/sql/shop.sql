CREATE TABLE products (name TEXT PRIMARY KEY, kind TEXT, price INTEGER);
CREATE TABLE customers (name TEXT PRIMARY KEY, city TEXT);
CREATE TABLE orders (customer TEXT, product TEXT, quantity INTEGER);

INSERT INTO products VALUES
  ('kettle', 'kitchen', 34), ('skillet', 'kitchen', 52), ('whisk', 'kitchen', 7),
  ('spade', 'garden', 29), ('hose', 'garden', 41), ('lantern', 'camping', 23),
  ('hammock', 'camping', 68);
INSERT INTO customers VALUES
  ('Amara', 'Lagos'), ('Bruno', 'Porto'), ('Chiyo', 'Osaka'), ('Dilan', 'Porto'),
  ('Edith', 'Leeds');
INSERT INTO orders VALUES
  ('Amara', 'kettle', 2), ('Amara', 'hose', 1), ('Bruno', 'whisk', 6), ('Bruno', 'hammock', 1),
  ('Chiyo', 'lantern', 4), ('Chiyo', 'skillet', 3), ('Dilan', 'whisk', 5), ('Dilan', 'kettle', 1);
