"""The commands that classify photos and manage projects."""
