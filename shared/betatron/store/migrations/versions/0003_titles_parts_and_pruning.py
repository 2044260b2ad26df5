"""Jobs' titles, files in parts, streams' ages and retention, and history that waits to be deleted."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_JOBS = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("params", sa.JSON), sa.column("title"))
_INPUT_NAMES = sa.text(
    "SELECT job_id, resource_id, coalesce(name, type) FROM inputs JOIN resources ON id = resource_id"
    " WHERE job_id BETWEEN :first AND :last"
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("title", sa.Text(), nullable=False, server_default=""))
    op.add_column("files", sa.Column("parts", sa.JSON(), nullable=True))
    op.add_column("streams", sa.Column("received_at", sa.Double(), nullable=True))
    op.add_column("streams", sa.Column("keep_days", sa.Double(), nullable=True))
    op.create_table(
        "prunings",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("source_id", sa.Text(), nullable=False),
        sa.Column("before", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_prunings")),
    )
    op.create_index(op.f("ix_prunings_source_id"), "prunings", ["source_id"])
    op.execute(
        "UPDATE streams SET received_at ="
        " (SELECT time FROM answers WHERE stream_id = streams.id AND frame = streams.frames - 1)"
    )
    _add_titles(op.get_bind())


def _add_titles(sql: sa.Connection) -> None:
    """The kind, and the inputs in the order of the parameters."""
    batch, last = sa.select(_JOBS).order_by(_JOBS.c.id).limit(5000), ""
    while jobs := sql.execute(batch.where(_JOBS.c.id > last)).all():
        last = jobs[-1].id
        inputs = sql.execute(_INPUT_NAMES, {"first": jobs[0].id, "last": last})
        names = {(job_id, resource_id): name for job_id, resource_id, name in inputs}
        titles = []
        for job in jobs:
            values = [
                item for one in job.params.values() for item in (one if isinstance(one, list) else [one])
            ]
            references = [value.partition("/") for value in values if isinstance(value, str)]
            read = [
                names[job.id, head] + slash + rest
                for head, slash, rest in references
                if (job.id, head) in names
            ]
            title = f"{job.kind.replace('.', ' ').capitalize()} {', '.join(read)}"
            titles.append({"job": job.id, "title": title.strip()[:200]})
        sql.execute(sa.update(_JOBS).where(_JOBS.c.id == sa.bindparam("job")), titles)
