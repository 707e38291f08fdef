"""The worker's loop, which joins the pure parts to the store."""
