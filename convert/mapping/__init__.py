"""The tables in conf/mapping, and their operations."""
