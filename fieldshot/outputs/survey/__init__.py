"""The output formats that need survey metadata from the user, and the forms that collect it."""
