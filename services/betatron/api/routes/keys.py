"""/api/v1/keys"""

from apiflask import APIBlueprint, abort
from sqlalchemy import select

from betatron.api.context import auth, backend, caller
from betatron.jobs.views import Caller, Key, KeyList, KeyRequest, NewKey
from betatron.store import keys
from betatron.store.tables import KeyRow

routes = APIBlueprint("keys", __name__, url_prefix="/api/v1/keys")


@routes.get("/current")
@routes.auth_required(auth)
@routes.output(Caller)
def show_current_key() -> Caller:
    """The name and the access of the key that asks."""
    return caller()


@routes.get("")
@routes.auth_required(auth)
@routes.output(KeyList)
def list_keys() -> KeyList:
    """List the named keys, revoked ones too."""
    _require_admin()
    with backend().sessions() as session:
        return KeyList.model_validate({"items": session.scalars(select(KeyRow).order_by(KeyRow.name)).all()})


@routes.post("")
@routes.auth_required(auth)
@routes.input(KeyRequest)
@routes.output(NewKey, status_code=201)
def create_key(json_data: KeyRequest) -> NewKey:
    """Make a key. The server keeps only its hash, so it can't be shown again."""
    _require_admin()
    with backend().sessions.begin() as session:
        row, key = keys.create_key(session, json_data.name, json_data.access)
        return NewKey(key=key, **dict(Key.model_validate(row)))


@routes.delete("/<name>")
@routes.auth_required(auth)
@routes.output({}, status_code=204)
def revoke_key(name: str) -> str:
    """Revoke a key, with effect from the next request."""
    _require_admin()
    with backend().sessions.begin() as session:
        keys.revoke_key(session, name)
    return ""


def _require_admin() -> None:
    if caller().access != keys.ADMIN:
        abort(403, "only the server's own BETATRON_API_KEY may manage keys")
