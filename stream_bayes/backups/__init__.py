"""Evidence in files: backups of a whole namespace, and archives of finished campaigns."""
