"""The reference pass, over raw names and raw configs. Nothing here may import a table: it is what checks them."""
