"""The contents of files: the artifact store in a folder or on S3, and what is shared or deleted there."""
