"""What the review app needs of the user's computer: its directories, state and shortcut."""
