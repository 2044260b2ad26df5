"""Several kicks on a model of their ring: averaged lines, and from those omc3's measurement files."""
