"""File plumbing that the physics and the service share: archives, TFS tables and output folders."""
