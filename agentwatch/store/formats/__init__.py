"""One frozen description for each format of the store. `schema` lists them."""
