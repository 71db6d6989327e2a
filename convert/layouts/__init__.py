"""One file for each program's way of storing models. A family fills one in with its own names."""
