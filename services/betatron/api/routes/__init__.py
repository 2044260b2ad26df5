"""The routes, a module for each address under /api/v1."""
