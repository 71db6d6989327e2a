"""What people read. All of it goes to standard error, as plain text: users' words are never markup."""
