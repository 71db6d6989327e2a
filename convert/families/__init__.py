"""Model families: the module, and a file for each layout. Nothing here knows a file."""
