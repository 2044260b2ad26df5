"""Jobs: how kinds are declared, and how their steps run, in one process or across workers."""
