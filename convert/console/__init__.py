"""What people read. Reports go to standard error, as plain text: users' words are never markup."""
