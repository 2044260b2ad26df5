"""Opening the artifact store that a URL names: a folder, or a bucket on S3."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from betatron.errors import BetatronError
from betatron.store.contents.artifacts import Artifacts, FolderArtifacts


def open_artifacts(url: str) -> Artifacts:
    if url.startswith("s3:"):
        # Imported here, so that a store in a folder doesn't load the S3 library.
        from betatron.store.contents.s3 import S3Artifacts

        return S3Artifacts(url)
    parts = urlsplit(url)
    if parts.netloc or not parts.path:
        raise BetatronError(f"{url}: a folder's URL has three slashes, as in file:///srv/betatron")
    return FolderArtifacts(Path(unquote(parts.path)))
