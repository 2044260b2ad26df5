"""What the service keeps: rows in SQL, and files in a folder or on S3."""
