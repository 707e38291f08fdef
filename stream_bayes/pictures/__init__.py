"""What `plot` draws. It needs Matplotlib, which the extra `plot` installs."""
