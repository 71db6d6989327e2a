"""One job or many: reuse or build, dry run, sweep."""
