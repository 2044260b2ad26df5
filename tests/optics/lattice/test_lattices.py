import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import betatron
from betatron.errors import BetatronError, InputError
from betatron.files.tfs import write_table
from betatron.optics.lattice import loading
from betatron.optics.lattice.loading import load_rings
from betatron.optics.lattice.madx import tables
from betatron.optics.lattice.madx.downloads import FILES_VARIABLE, published_file
from betatron.optics.lattice.madx.sources import find_source
from betatron.optics.lattice.recipe import BUILT_IN
from betatron.optics.lattice.registered import store_rings
from tests.support.lattices import SMALL_RING


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(FILES_VARIABLE, raising=False)
    loading._rings_of_source.cache_clear()


@pytest.fixture
def published(tmp_path):
    """A folder, the address that serves it, and the paths that were asked for."""
    folder, asked = tmp_path / "site", []
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.fixture
def recipe_with_download(published, tmp_path, monkeypatch):
    site, address, _ = published
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (site / "ring.madx").write_text(SMALL_RING)
    folder = tmp_path / "recipe"
    folder.mkdir()
    (folder / "lattice.toml").write_text('files = ["ring.madx"]')
    digest = hashlib.sha256(SMALL_RING.encode()).hexdigest()
    (folder / "sources.toml").write_text(f'["ring.madx"]\nurl = "{address}/ring.madx"\nsha256 = "{digest}"')
    return folder


def without_madx(monkeypatch):
    """Nor the rings that are in memory."""
    loading._rings_of_source.cache_clear()
    monkeypatch.setattr(tables, "load_beam", None)
    monkeypatch.setattr(tables, "resolve_beams", None)


def test_a_built_in_lattice_downloads_once(recipe_with_download, published, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "published", recipe_with_download)
    (first,) = load_rings("published")
    without_madx(monkeypatch)
    (again,) = load_rings("published")
    assert len(first.magnets) == 32 and np.array_equal(first.k1l, again.k1l)
    assert published[2] == ["/ring.madx"]


def test_a_users_recipe_never_downloads(recipe_with_download, published):
    with pytest.raises(InputError, match=r"ring\.madx: no such file"):
        load_rings(recipe_with_download)
    assert published[2] == []


def test_a_download_that_fails_or_differs_is_not_kept(recipe_with_download, published, tmp_path):
    with pytest.raises(BetatronError, match="wrong hash"):
        published_file("ring.madx", f"{published[1]}/ring.madx", "0" * 64)
    with pytest.raises(BetatronError, match=f"can't download.*404.*{FILES_VARIABLE}"):
        published_file("gone.madx", f"{published[1]}/gone.madx", "0" * 64)
    assert not (tmp_path / "cache").exists()


def test_a_named_folder_replaces_the_download_and_is_checked(recipe_with_download, published, monkeypatch):
    site, _, asked = published
    monkeypatch.setitem(BUILT_IN, "published", recipe_with_download)
    assert find_source("published", site).files["ring.madx"] == site / "ring.madx"
    monkeypatch.setenv(FILES_VARIABLE, str(site))
    (site / "ring.madx").write_text(SMALL_RING + "a = 1;")
    with pytest.raises(InputError, match="differs from the file published"):
        find_source("published")
    assert asked == []


def test_the_papers_files_have_the_recipes_hashes(reference_data):
    source = find_source("lhc-2016-40cm", reference_data / "lattices/lhc2016")
    assert sorted(source.files) == sorted(source.recipe.files)


def test_a_registered_lattice_opens_without_madx_until_its_files_change(tmp_path, monkeypatch):
    (tmp_path / "my ring.madx").write_bytes(b"\xef\xbb\xbf" + SMALL_RING.replace("\n", "\r\n").encode())
    lattice = tmp_path / "lattice"
    summary = betatron.run("register.lattice", model=[str(tmp_path / "my ring.madx")], out=lattice).summary
    assert summary["has_madx"] and summary["beams"][0]["bpms"] == 16
    shutil.rmtree(tmp_path / "cache")
    with monkeypatch.context() as patch:
        without_madx(patch)
        (before,) = load_rings(lattice)
    (lattice / "my_ring.madx").write_text(SMALL_RING.replace("k1=0.61", "k1=0.62"))
    (after,) = load_rings(lattice)
    assert (before.k1l.max(), after.k1l.max()) == pytest.approx((0.305, 0.31))


def test_twiss_tables_register_too(tmp_path):
    (tmp_path / "ring.madx").write_text(SMALL_RING)
    (ring,) = load_rings(tmp_path / "ring.madx")
    write_table(tmp_path / "twiss.tfs", ring.elements)
    # Over an earlier lattice of two beams, of which nothing may show through.
    for given in ("collider", str(tmp_path / "twiss.tfs")):
        result = betatron.run("register.lattice", model=[given], out=tmp_path / "lattice")
    (stored,) = load_rings(tmp_path / "lattice")
    assert not result.summary["has_madx"]
    assert stored.k1l[stored.magnets] == pytest.approx(ring.k1l[ring.magnets])


def test_each_kind_of_model_is_parsed_once_wherever_it_is(tmp_path):
    (first := tmp_path / "first").mkdir()
    (first / "ring.madx").write_text(SMALL_RING)
    write_table(first / "twiss.tfs", load_rings(first / "ring.madx")[0].elements)
    store_rings(first / "stored", load_rings(first / "twiss.tfs"))
    shutil.copytree(first, tmp_path / "again")
    for name in ("ring.madx", "twiss.tfs", "stored"):
        assert load_rings(first / name)[0] is load_rings(tmp_path / "again" / name)[0]


def test_tables_that_came_with_a_lattice_never_stand_in_for_its_madx_files(tmp_path):
    (plain := tmp_path / "plain").mkdir()
    (plain / "ring.madx").write_text(SMALL_RING)
    (plain / "lattice.toml").write_text('files = ["ring.madx"]')
    edited = betatron.run("register.lattice", model=plain, out=tmp_path / "edited").folder
    ((table, direction),) = tables.read_tables(edited / "tables")
    renamed = table.assign(NAME="X" + table["NAME"])
    tables.write_tables(edited / "tables", [(renamed, direction)], find_source(plain).digest)
    loading._rings_of_source.cache_clear()
    assert load_rings(edited)[0].names[1].startswith("X")
    shutil.rmtree(edited)  # As a worker does after each step.
    assert not load_rings(plain)[0].names[1].startswith("X")


def test_results_written_inside_a_lattices_folder_are_no_part_of_it(tmp_path):
    folder = tmp_path / "ring"
    (folder / "parts").mkdir(parents=True)
    (folder / "parts/ring.madx").write_text(SMALL_RING)
    (folder / "lattice.toml").write_text('files = ["parts/ring.madx"]')
    betatron.run("register.lattice", model=[str(folder)], out=folder / "registered")
    assert list(find_source(folder).files) == ["parts/ring.madx"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = 1;", "defines no sequence"),
        ('call, file="strengths.str";' + SMALL_RING, "calls strengths.str, which isn't among"),
        (SMALL_RING.replace("k1=0.61", "k1=6.1"), "no stable optics"),
    ],
    ids=["no ring", "not self-contained", "unstable"],
)
def test_a_bad_madx_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "bad.madx").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.madx: .*{cause}"):
        load_rings(tmp_path / "bad.madx")


@pytest.mark.parametrize(
    "line", ['files = ["a\\"; system, \\"b"]', 'files = ["../ring.madx"]', 'files = ["r"]\nparticle = "a; b"']
)
def test_a_recipe_cannot_hold_madx_statements_or_outside_paths(tmp_path, line):
    (tmp_path / "lattice.toml").write_text(line)
    with pytest.raises(InputError, match=r"lattice\.toml.*give a (MAD-X name|plain path)"):
        load_rings(tmp_path)
