"""Magnets' rolls in the history."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for name in ("roll", "roll_sigma"):
        op.add_column("magnet_errors", sa.Column(name, sa.Double(), nullable=True))
