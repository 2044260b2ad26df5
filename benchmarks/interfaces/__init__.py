"""Every job kind and query, through the library, the command and HTTP, at three sizes."""
